import json
import sys
from typing import NamedTuple
from unittest import mock

import pytest

from ulam import cli


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status in (0, 3), self.err
        return json.loads(self.out)

    def is_refusal(self, words=""):
        return self[:2] == (2, "") and self.err.count("Error: ") >= 1 and words in self.err


@pytest.fixture
def ulam_(tmp_path, monkeypatch, capsys):
    """Run the command line in this process, in an empty folder. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "gc", mock.Mock())
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ulam", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            cli.main()
        return Done(end.value.code or 0, *capsys.readouterr())

    return run
