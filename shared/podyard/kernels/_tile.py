"""The register tile, emitted as LLVM vector IR. Both kernels spend all their time in it.

A tile is ROWS x COLUMNS of the result, held in registers while it adds up its part of the sum.
Each step loads one row of a packed panel of B, broadcasts one number from each row of A, and
multiplies and adds. A is addressed indirectly, as `a + rows[i] + run.offset + step`:

- for matmul, `rows` are those of a packed block, and there is one run;
- for conv2d, `rows` are the corners of the pixels' windows, and each filter row is a run.

Intrinsics take raw addresses and check no bounds. Their callers do.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from podyard.kernels._target import LANES, REGISTERS

ROWS = 6
# The accumulators, one row of B and a broadcast must all fit in the registers.
VECTORS = 4 if REGISTERS == 32 else 2
COLUMNS = VECTORS * LANES

_F32, _I64, _I32 = ir.FloatType(), ir.IntType(64), ir.IntType(32)
_VECTOR, _MASK = ir.VectorType(_F32, LANES), ir.VectorType(ir.IntType(1), LANES)
_ZERO = ir.Constant(_VECTOR, [0.0] * LANES)


class _Emitter:
    """Vector operations on floats at raw addresses."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def pointer(self, address: Any, element: Any = _F32) -> Any:
        return self.builder.inttoptr(address, element.as_pointer())

    def at(self, pointer: Any, offset: Any) -> Any:
        return self.builder.gep(pointer, [_I64(offset) if isinstance(offset, int) else offset])

    def load(self, pointer: Any, mask: Any = None) -> Any:
        """Lanes outside `mask` are not touched, and read as zero."""
        source = self.builder.bitcast(pointer, _VECTOR.as_pointer())
        if mask is None:
            return self.builder.load(source, align=4)
        return self._call(f"masked.load.v{LANES}f32.p0", _VECTOR, source, _I32(4), mask, _ZERO)

    def store(self, value: Any, pointer: Any, mask: Any = None) -> None:
        target = self.builder.bitcast(pointer, _VECTOR.as_pointer())
        if mask is None:
            self.builder.store(value, target, align=4)
        else:
            self._call(f"masked.store.v{LANES}f32.p0", ir.VoidType(), value, target, _I32(4), mask)

    def broadcast(self, scalar: Any) -> Any:
        blank = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
        first = self.builder.insert_element(blank, scalar, _I32(0))
        return self.builder.shuffle_vector(first, blank, ir.VectorType(_I32, LANES)([0] * LANES))

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        return self._call(f"fmuladd.v{LANES}f32", _VECTOR, a, b, c)

    def lanes_below(self, limit: Any, vector: int) -> Any:
        """Which lanes of a row's `vector`th vector lie before column `limit`."""
        columns = ir.VectorType(_I32, LANES)(list(range(vector * LANES, (vector + 1) * LANES)))
        limits = self.broadcast(self.builder.trunc(limit, _I32))
        return self.builder.icmp_signed("<", columns, limits)

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, arguments)


def _emit_tile(emit: _Emitter, vectors: int, arguments: list[Any]) -> None:
    """A tile that is `vectors` wide, over a panel that is packed COLUMNS wide."""
    builder = emit.builder
    a, rows, runs, run_count, panel, c, c_stride, height, width, accumulate = arguments
    a, c = emit.pointer(a), emit.pointer(c)
    rows, runs = emit.pointer(rows, _I64), emit.pointer(runs, _I64)

    # LLVM promotes these to registers.
    sums = [
        [cgutils.alloca_once_value(builder, _ZERO) for _ in range(vectors)] for _ in range(ROWS)
    ]
    b_row = cgutils.alloca_once_value(builder, emit.pointer(panel))
    a_rows = [emit.at(a, builder.load(emit.at(rows, i))) for i in range(ROWS)]

    with cgutils.for_range(builder, run_count) as run:
        entry = emit.at(runs, builder.mul(run.index, _I64(2)))
        offset, length = builder.load(entry), builder.load(emit.at(entry, 1))
        starts = [emit.at(row, offset) for row in a_rows]
        with cgutils.for_range(builder, length) as step:
            b = builder.load(b_row)
            b_vectors = [emit.load(emit.at(b, j * LANES)) for j in range(vectors)]
            for start, row_sums in zip(starts, sums, strict=True):
                scalar = emit.broadcast(builder.load(emit.at(start, step.index)))
                for b_vector, total in zip(b_vectors, row_sums, strict=True):
                    builder.store(emit.multiply_add(scalar, b_vector, builder.load(total)), total)
            builder.store(emit.at(b, COLUMNS), b_row)

    def write_back(last_mask: Any, adding: bool) -> None:
        for i, row_sums in enumerate(sums):
            with builder.if_then(builder.icmp_signed("<", _I64(i), height), likely=True):
                c_row = emit.at(c, builder.mul(c_stride, _I64(i)))
                for j, total in enumerate(row_sums):
                    place, mask = emit.at(c_row, j * LANES), last_mask if j == vectors - 1 else None
                    value = builder.load(total)
                    emit.store(
                        builder.fadd(value, emit.load(place, mask)) if adding else value,
                        place,
                        mask,
                    )

    whole = builder.icmp_signed("==", width, _I64(vectors * LANES))
    ragged = emit.lanes_below(width, vectors - 1)
    adding = builder.icmp_signed("!=", accumulate, _I64(0))
    _branch(
        builder,
        whole,
        lambda full: _branch(
            builder, adding, lambda add: write_back(None if full else ragged, add)
        ),
    )


def _branch(builder: Any, condition: Any, body: Callable[[bool], None]) -> None:
    """Emit `body` twice, specialised to each value of a run-time condition."""
    with builder.if_else(condition) as arms:
        for value, arm in zip((True, False), arms, strict=True):
            with arm:
                body(value)


def _raw(count: int, emit: Callable[[_Emitter, list[Any]], Any], result: Any = types.void) -> Any:
    """An intrinsic's signature and code, where all `count` arguments are 64-bit integers."""

    def generate(context: Any, builder: Any, _: Any, arguments: list[Any]) -> Any:
        return emit(_Emitter(builder), arguments) or context.get_dummy_value()

    return result(*[types.int64] * count), generate


@intrinsic
def tile(  # type: ignore[no-untyped-def]
    typing, a, rows, runs, run_count, panel, c, c_stride, height, width, accumulate
):
    """Write, or add to, the first `height` x `width` of a tile of C.

    All ROWS offsets at `rows` must be readable. `runs` holds pairs of offset and length.
    """

    def emit_by_width(emit: _Emitter, arguments: list[Any]) -> None:
        builder = emit.builder
        needed = builder.sdiv(builder.add(arguments[8], _I64(LANES - 1)), _I64(LANES))
        for vectors in range(1, VECTORS + 1):
            with builder.if_then(builder.icmp_signed("==", needed, _I64(vectors))):
                _emit_tile(emit, vectors, arguments)

    return _raw(10, emit_by_width)


@intrinsic
def copy_floats(typing, target, source, count):  # type: ignore[no-untyped-def]
    """Copy `count` floats, and zero the rest of the target's last vector."""

    def emit_copy(emit: _Emitter, arguments: list[Any]) -> None:
        builder = emit.builder
        into, origin, floats = emit.pointer(arguments[0]), emit.pointer(arguments[1]), arguments[2]
        rest = builder.and_(floats, _I64(LANES - 1))
        whole = builder.sub(floats, rest)
        with cgutils.for_range_slice(builder, _I64(0), whole, _I64(LANES)) as (start, _):
            emit.store(emit.load(emit.at(origin, start)), emit.at(into, start))
        with builder.if_then(builder.icmp_signed("!=", rest, _I64(0))):
            tail = emit.load(emit.at(origin, whole), emit.lanes_below(rest, 0))
            emit.store(tail, emit.at(into, whole))

    return _raw(3, emit_copy)


@intrinsic
def is_set(typing, flag):  # type: ignore[no-untyped-def]
    """Read a flag that another thread writes. A plain load would be hoisted out of the loop."""

    def emit_load(emit: _Emitter, arguments: list[Any]) -> Any:
        return emit.builder.load_atomic(emit.pointer(arguments[0], _I64), "monotonic", 8)

    return _raw(1, emit_load, types.int64)
