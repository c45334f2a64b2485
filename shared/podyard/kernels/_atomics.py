"""Words of memory that several threads read and write, and waiting for them to change."""

from podyard.kernels._compile import emitted
from podyard.kernels._ir import I32, I64, Emitter, Int
from podyard.kernels._target import MACHINE


@emitted
def peek(emit: Emitter, table: Int, index: Int) -> Int:
    """Read a word that another thread may write. A plain load would be hoisted out of a loop."""
    word = emit.builder.load_atomic(emit.pointer(table, index, I64), "acquire", 8)
    return Int(emit.builder, word)


@emitted
def poke(emit: Emitter, table: Int, index: Int, value: Int) -> None:
    emit.builder.store_atomic(value.value, emit.pointer(table, index, I64), "release", 8)


@emitted
def take(emit: Emitter, table: Int, index: Int, count: Int) -> Int:
    """Add `count` to a word, and return what it was."""
    word = emit.pointer(table, index, I64)
    return Int(emit.builder, emit.builder.atomic_rmw("add", word, count.value, "monotonic"))


@emitted
def swap(emit: Emitter, table: Int, index: Int, old: Int, new: Int) -> Int:
    """Replace a word if it is `old`, and return what it was."""
    word = emit.pointer(table, index, I64)
    outcome = emit.builder.cmpxchg(word, old.value, new.value, "acq_rel", "acquire")
    return Int(emit.builder, emit.builder.extract_value(outcome, 0))


@emitted
def pause(emit: Emitter) -> None:
    if MACHINE == "x86_64":
        emit.call("llvm.x86.sse2.pause", None)
    elif MACHINE in ("aarch64", "arm64"):
        emit.call("llvm.aarch64.isb", None, I32(15))


@emitted
def yield_core(emit: Emitter) -> None:
    emit.call("sched_yield", I32)
