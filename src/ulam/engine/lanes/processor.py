"""The processor that code is compiled for."""

import os
from functools import cache
from typing import Any

import llvmlite.binding as llvm


@cache
def host() -> tuple[Any, str, str]:
    """LLVM's target, the processor's name and its features. `ULAM_AVX512=0` holds the engine to AVX2."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    if os.environ.get("ULAM_AVX512") == "0":
        features.update({name: False for name in features if name.startswith(("avx512", "avx10", "evex"))})
    return llvm.Target.from_default_triple(), llvm.get_host_cpu_name(), features.flatten()


def has_wide_registers() -> bool:
    return "+avx512f" in host()[2]
