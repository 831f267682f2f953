"""A program as PTX, in which a lane is a thread. The threads of a warp lie side by side in memory, as lanes do."""

import math
import os
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from ulam.engine.lanes.code import INT, Code, Value, element_type, stored_as
from ulam.engine.lanes.emit import Emitter, written_once
from ulam.engine.lanes.memory import Memory
from ulam.engine.lanes.native import LLVM_LOCK
from ulam.engine.lanes.program import Array, Program, Unsupported
from ulam.engine.lanes.schedule import schedule

WARP = 32
_TRIPLE, _CHIP = "nvptx64-nvidia-cuda", "sm_75"  # The driver compiles that for any later card too.
# The driver reserves a thread's local memory for as many threads as the card can hold.
_SMALL, _LOCAL_BYTES = 128, 1 << 13


class _ThreadMemory(Memory):
    def __init__(self, code: Code, program: Program, own: set[Array]) -> None:
        super().__init__(code, (), written_once(program))
        self._interleaved = set(own)
        block, width, thread = (self._register(name) for name in ("ctaid", "ntid", "tid"))
        number = block * width + thread
        self._warp, self._lane = number >> 5, number & (WARP - 1)
        for k, array in enumerate(program.inputs + program.outputs):
            start = self._warp * (WARP * math.prod(array.shape)) + self._lane if array in own else code.constant(0, INT)
            self._pointers[array] = code.emit(f"getelementptr {element_type(array.dtype)}, ptr %array{k}, {start}")
        self._scratch = code.emit(f"getelementptr i8, ptr %scratch, {self._warp * Value(code, '%bytes', INT, False)}")
        code.entry, code.lines = code.lines, []

    def _register(self, name: str) -> Value:
        read = self.code.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", "i32", types="")
        return self.code.value(f"zext i32 {read} to i64", INT, False)

    def slot(self, array: Array) -> str:
        return f"[{WARP} x {element_type(array.dtype)}]" if array in self._interleaved else element_type(array.dtype)

    def _room(self, array: Array) -> str:
        code, count, element = self.code, math.prod(array.stored_shape), element_type(array.dtype)
        size = count * stored_as(array.dtype).itemsize
        if count <= 4 or (count <= _SMALL and self._stack_bytes + size <= _LOCAL_BYTES):
            self._stack_bytes += size
            return code.emit(f"alloca [{count} x {element}]", code.entry)
        self._interleaved.add(array)
        start = code.emit(f"getelementptr i8, ptr {self._scratch}, i64 {self.scratch_bytes}", code.entry)
        self.scratch_bytes += -(-WARP * size // 256) * 256
        return code.emit(f"getelementptr {element}, ptr {start}, {self._lane}", code.entry)


def module_of(program: Program, own: set[Array]) -> tuple[str, int]:
    """LLVM's text for the kernel `run(*arrays, scratch, bytes)`, and the scratch bytes of a warp."""
    code = Code(1, library_prefix="__nv_")
    memory = _ThreadMemory(code, program, own)
    Emitter(memory).block(schedule(program))
    arrays = [
        f"ptr noalias {'readonly ' * (k < len(program.inputs))}%array{k}"
        for k in range(len(program.inputs + program.outputs))
    ]
    head = f"define ptx_kernel void @run({', '.join(arrays)}, ptr noalias %scratch, i64 %bytes) nounwind {{"
    text = "\n".join([*code.globals, head, *code.entry, *code.lines, "ret void", "}"])
    if "@__nv_" in text and not _mathematics():
        raise Unsupported("CUDA's library of mathematical functions, libdevice, was not found")
    return text, memory.scratch_bytes


@cache
def _mathematics() -> bytes:
    """It comes with JAX's CUDA plugin, and with the CUDA toolkit."""
    roots: Sequence[Path] = [
        *(Path(folder, "nvidia") for folder in sys.path),
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")),
    ]
    found = (
        path for root in roots for depth in ("", "*/") for path in root.glob(f"{depth}nvvm/libdevice/libdevice.10.bc")
    )
    return next(map(Path.read_bytes, found), b"")


def assembled(text: str) -> str:
    with LLVM_LOCK, llvm.create_context() as context:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = llvm.Target.from_triple(_TRIPLE).create_target_machine(cpu=_CHIP, opt=2)
        with llvm.parse_assembly(text, context) as module:
            module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
            if "@__nv_" in text:
                library = llvm.parse_bitcode(_mathematics(), context)
                library.triple, library.data_layout = module.triple, module.data_layout
                module.link_in(library)
                for function in module.functions:
                    if function.name != "run" and not function.is_declaration:
                        function.linkage = "internal"
            builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
            builder.getModulePassManager().run(module, builder)
            return str(machine.emit_assembly(module))
