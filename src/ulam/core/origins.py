"""Tell the user's own code from that of libraries."""

import sysconfig

from ulam.core.errors import PACKAGE

_LIBRARIES = (PACKAGE, sysconfig.get_path("stdlib"), "<frozen ")


def is_installed(filename: str) -> bool:
    return filename.startswith(_LIBRARIES) or "site-packages" in filename or "dist-packages" in filename
