"""Compile a graph to machine code for this processor."""

import ctypes
import weakref
from collections.abc import Sequence
from functools import partial
from threading import Lock
from typing import Any

import llvmlite.binding as llvm

from ulam.core.recent import Recent
from ulam.engine.graph import Graph, Variable
from ulam.engine.lanes.builder import Builder
from ulam.engine.lanes.emit import call, emit
from ulam.engine.lanes.lower import lower
from ulam.engine.lanes.memory import Memory
from ulam.engine.lanes.passes import tidy
from ulam.engine.lanes.processor import host
from ulam.engine.lanes.program import Routine, Unsupported, View
from ulam.engine.lanes.rules import rule

LARGEST_SCRATCH = 1 << 29

_RUN = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_subroutines: Recent[Native] = Recent(64)
_llvm_lock = Lock()


class Native:
    """Machine code for a graph. `run(arguments, scratch, start, stop)` releases the GIL."""

    def __init__(self, graph: Graph, shared: int, width: int) -> None:
        program = lower(graph, shared, width)
        tidy(program)
        module = emit(program, width)
        if module.scratch_bytes > LARGEST_SCRATCH:
            raise Unsupported(f"its intermediate arrays would take {module.scratch_bytes >> 20} MB a thread on lanes")
        self.inputs, self.outputs, self.scratch_bytes = program.inputs, program.outputs, module.scratch_bytes
        self._keep_alive = module.keep_alive
        with _llvm_lock:
            context = llvm.create_context()
            engine = _compile(module.text, context)
            self.group_address = engine.get_function_address("group")
            self.run = _RUN(engine.get_function_address("run"))
        weakref.finalize(self, _dispose, engine, context).atexit = False


def _dispose(engine: Any, context: Any) -> None:
    """The engine must go before its context. The garbage collector would free them in any order."""
    engine.close()
    context.close()


def _compile(text: str, context: Any) -> Any:
    target, cpu, features = host()
    machine = target.create_target_machine(cpu=cpu, features=features, opt=1, jit=True)
    module = llvm.parse_assembly(text, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # Fusion and common subexpressions are done already. LLVM's standard pipelines would double the time to compile.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_dead_code_elimination_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine


@rule("subroutine")
def _subroutine(b: Builder, out: Variable, *operands: View, jaxpr: Graph, shared: int) -> list[View]:
    native = _subroutines.get((jaxpr.key, shared, b.width), lambda: Native(jaxpr, shared, b.width))
    inputs = [x if x.is_whole else b.copy(x) for x in operands]
    for k, x in enumerate(inputs[shared:], shared):
        if x.array.depth < 0 and not x.array.varying:
            inputs[k] = b.copy(x)
        inputs[k].array.varying = True
    outputs = [b.new(variable.shape, variable.dtype, varying=True) for variable in jaxpr.outputs]
    b.block.append(Routine(partial(_call, native), tuple(inputs), tuple(outputs)))
    return outputs


def _call(native: Native, memory: Memory, inputs: Sequence[View], outputs: Sequence[View]) -> None:
    if any(view.array.varying != array.varying for view, array in zip(inputs, native.inputs)):
        raise Unsupported("the first argument of a subroutine differs between lanes")
    if native not in memory.callees:
        memory.callees[native] = memory.reserve(native.scratch_bytes)
    pointers = [memory.pointer(view.array) for view in (*inputs, *outputs)]
    call(
        memory.code, f"inttoptr (i64 {native.group_address} to ptr)", pointers, memory.callees[native], memory.active()
    )


@rule("ulam_call_host")
def _call_host(b: Builder, out: Variable, address: View, x: View, **_: Any) -> View:
    def write(memory: Memory, inputs: Sequence[View], outputs: Sequence[View]) -> None:
        function = memory.code.emit(f"inttoptr {memory.load(inputs[0], ())} to ptr")
        pointers = (f"ptr {memory.pointer(view.array)}" for view in (inputs[1], outputs[0]))
        memory.code.lines.append(f"call void {function}({', '.join(pointers)}, i64 {memory.active()}, i64 {b.width})")

    result = b.new(out.shape, out.dtype, varying=True)
    b.block.append(Routine(write, (address, b.copy(x, varying=True)), (result,)))
    return result
