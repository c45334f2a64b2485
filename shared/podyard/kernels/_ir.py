"""A small language for writing vector code as LLVM IR.

An address is an integer that counts floats: the address in bytes, over four. So the address of
`a[i, j]` is `a + i * stride + j`, here and in all the kernels. Nothing checks bounds.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from podyard.kernels._target import LANES

Vector = Any
Mask = Any
"""The lanes to touch: None for all, a vector of truths, or a count that is known beforehand."""
Word = Any
"""A named tuple's field: an `int` in a routine, and an `Int` in an emitted function."""

WORD = 2
"""The size of a table's entry, in floats."""
WORDS = LANES // WORD
"""The entries in a vector."""

I32, I64 = ir.IntType(32), ir.IntType(64)
_FLOAT = ir.FloatType()
_VECTOR = ir.VectorType(_FLOAT, LANES)
_WORDS = ir.VectorType(I64, WORDS)
_INDICES = ir.VectorType(I32, LANES)


class Int:
    """An integer, or a truth value, that is known only when the code runs."""

    def __init__(self, builder: Any, value: Any) -> None:
        self._builder, self.value = builder, value

    def _apply(self, operation: Any, other: "Int | int") -> "Int":
        return Int(self._builder, operation(self.value, _value(other)))

    def _compare(self, how: str, other: "Int | int") -> "Int":
        return Int(self._builder, self._builder.icmp_signed(how, self.value, _value(other)))

    def __add__(self, other: "Int | int") -> "Int":
        return self._apply(self._builder.add, other)

    def __sub__(self, other: "Int | int") -> "Int":
        return self._apply(self._builder.sub, other)

    def __mul__(self, other: "Int | int") -> "Int":
        return self._apply(self._builder.mul, other)

    def __floordiv__(self, other: "Int | int") -> "Int":
        return self._apply(self._builder.udiv, other)

    def __and__(self, other: "Int | int") -> "Int":
        return self._apply(self._builder.and_, other)

    def __lt__(self, other: "Int | int") -> "Int":
        return self._compare("<", other)

    def __ge__(self, other: "Int | int") -> "Int":
        return self._compare(">=", other)

    def equals(self, other: "Int | int") -> "Int":
        return self._compare("==", other)

    def within(self, size: "Int | int") -> "Int":
        """Whether it is in `range(size)`."""
        return Int(self._builder, self._builder.icmp_unsigned("<", self.value, _value(size)))

    def pick(self, if_true: "Int | int", if_false: "Int | int") -> "Int":
        chosen = self._builder.select(self.value, _value(if_true), _value(if_false))
        return Int(self._builder, chosen)

    def at_most(self, limit: "Int | int") -> "Int":
        return (self < limit).pick(self, limit)

    __radd__, __rmul__ = __add__, __mul__


def _value(number: Int | int) -> Any:
    return number.value if isinstance(number, Int) else I64(number)


class Sum:
    """A vector that a loop adds to or replaces. LLVM keeps it in a register."""

    def __init__(self, emit: "Emitter") -> None:
        self._emit, self._slot = emit, cgutils.alloca_once_value(emit.builder, emit.constant(0))

    @property
    def value(self) -> Vector:
        return self._emit.builder.load(self._slot)

    @value.setter
    def value(self, vector: Vector) -> None:
        self._emit.builder.store(vector, self._slot)

    def add(self, vector: Vector) -> None:
        self.value = self._emit.builder.fadd(self.value, vector)

    def add_product(self, a: Vector, b: Vector) -> None:
        self.value = self._emit.multiply_add(a, b, self.value)


class Emitter:
    """Control flow is written as Python loops, whose bodies emit the code of each branch."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def when(self, condition: Int) -> AbstractContextManager[None]:
        return self.builder.if_then(condition.value)  # type: ignore[no-any-return]

    def either(self, condition: Int) -> Iterator[bool]:
        """Emit the body twice, once for each value of `condition`."""
        with self.builder.if_else(condition.value) as arms:
            for value, arm in zip((True, False), arms, strict=True):
                with arm:
                    yield value

    def lookup(self, table: Int, indices: list[Int], otherwise: list[Int]) -> list[Int]:
        """Entries of `table`, or `otherwise` if its address is zero."""
        slots = [cgutils.alloca_once_value(self.builder, each.value) for each in otherwise]
        with self.when(table >= 1):
            for slot, index in zip(slots, indices, strict=True):
                self.builder.store(self.word(table, index).value, slot)
        return [Int(self.builder, self.builder.load(slot)) for slot in slots]

    def loop(self, stop: Int | int, step: Int | int = 1, unroll: int = 1) -> Iterator[Int]:
        """Emit the body once, to run for each of `range(0, stop, step)`."""
        bounds = I64(0), _value(stop), _value(step)
        with cgutils.for_range_slice(self.builder, *bounds) as (index, _):
            yield Int(self.builder, index)
            latch = self.builder.block
        # Left to itself, LLVM unrolls every loop, which takes seconds to compile.
        latch.terminator.set_metadata("llvm.loop", _Unrolled(self.builder.module, unroll))

    def masks(self, count: Int) -> Iterator[Mask]:
        """Emit the body for a whole vector, with no mask, and for one of only `count` lanes."""
        for whole in self.either(count >= LANES):
            yield None if whole else self.first_lanes(count)

    def vectors(self, count: Int) -> Iterator[tuple[Int, Mask]]:
        """The offset and mask of each vector in `count` floats. Only the last has a mask."""
        whole = count & -LANES
        for offset in self.loop(whole, LANES):
            yield offset, None
        with self.when(whole < count):
            yield whole, self.first_lanes(count - whole)

    def overlapping_vectors(self, count: Int) -> Iterator[tuple[Int, Mask]]:
        """As `vectors`, for work that may be done twice. The last is moved back over the one
        before, if there is one, since with AVX2 a masked store is slow on AMD's processors."""
        with self.when(count >= LANES):
            for offset in self.loop(count - LANES, LANES):
                yield offset, None
            yield count - LANES, None
        with self.when((count - 1).within(LANES - 1)):
            yield self.integer(0), self.first_lanes(count)

    def pointer(self, address: Int | int, offset: Int | int = 0, element: Any = _FLOAT) -> Any:
        start = self.builder.inttoptr(_value(address * 4), element.as_pointer())
        return self.builder.gep(start, [_value(offset)])

    def word(self, table: Int | int, index: Int | int) -> Int:
        """An entry of a table of 64-bit integers."""
        return Int(self.builder, self.builder.load(self.pointer(table, index, I64)))

    def words(self, table: Int, index: Int | int) -> Int:
        """`WORDS` entries of a table as a vector, on which `Int` works lane by lane."""
        source = self.builder.bitcast(self.pointer(table, index, I64), _WORDS.as_pointer())
        return Int(self.builder, self.builder.load(source, align=8))

    def words_of(self, number: Int) -> Int:
        return Int(self.builder, self._splat(number.value, WORDS))

    def set_words(self, table: Int, index: Int, words: Int) -> None:
        target = self.builder.bitcast(self.pointer(table, index, I64), _WORDS.as_pointer())
        self.builder.store(words.value, target, align=8)

    def load_listed(self, table: Int, index: int, offset: Int, mask: Mask = None) -> Vector:
        """From `offset` floats past an entry of a table of addresses in bytes."""
        start = self.builder.inttoptr(self.word(table, index).value, _FLOAT.as_pointer())
        source = self.builder.gep(start, [offset.value])
        return self._load(self.builder.bitcast(source, _VECTOR.as_pointer()), mask)

    def load(self, address: Int | int, offset: Int | int = 0, mask: Mask = None) -> Vector:
        """Lanes outside `mask` are not touched, and read as zero."""
        if isinstance(mask, int):
            kind = ir.VectorType(_FLOAT, mask)
            part = self.builder.load(self._vector_at(address, offset, kind), align=4)
            return self.shuffle(part, kind(None), [min(lane, mask) for lane in range(LANES)])
        return self._load(self._vector_at(address, offset), mask)

    def _load(self, source: Any, mask: Mask) -> Vector:
        if mask is None:
            return self.builder.load(source, align=4)
        name = f"llvm.masked.load.v{LANES}f32.p0"
        return self.call(name, _VECTOR, source, I32(4), mask, self.constant(0))

    def store(
        self, value: Vector, address: Int | int, offset: Int | int = 0, mask: Mask = None
    ) -> None:
        if isinstance(mask, int):
            value, mask = self.shuffle(value, value, list(range(mask))), None
        target = self._vector_at(address, offset, value.type)
        if mask is None:
            self.builder.store(value, target, align=4)
        else:
            self.call(f"llvm.masked.store.v{LANES}f32.p0", None, value, target, I32(4), mask)

    def broadcast(self, address: Int | int, offset: Int | int) -> Vector:
        """One float, in every lane."""
        return self._splat(self.builder.load(self.pointer(address, offset)))

    def prefetch(self, address: Int | int, offset: Int | int = 0, level: int = 1) -> None:
        """Ask for a line to be brought into that level of cache. Any address is safe."""
        line = self.builder.bitcast(self.pointer(address, offset), cgutils.voidptr_t)
        self.call("llvm.prefetch.p0", None, line, I32(0), I32(4 - level), I32(1))

    def integer(self, number: int) -> Int:
        return Int(self.builder, I64(number))

    def constant(self, number: float) -> Vector:
        return _VECTOR([float(number)] * LANES)

    def multiply_add(self, a: Vector, b: Vector, c: Vector) -> Vector:
        return self.call(f"llvm.fmuladd.v{LANES}f32", _VECTOR, a, b, c)

    def at_least(self, vector: Vector, floor: Vector) -> Vector:
        """A NaN stays a NaN."""
        return self.builder.select(self.builder.fcmp_ordered("<", vector, floor), floor, vector)

    def larger_magnitude(self, magnitude: Vector, vector: Vector) -> Vector:
        """The larger of a magnitude and that of `vector`."""
        size = self.call(f"llvm.fabs.v{LANES}f32", _VECTOR, vector)
        return self.at_least(magnitude, size)

    def exceeds(self, vector: Vector, bits: Int) -> Int:
        """1 if any lane is more than the float that has those bits, and otherwise 0."""
        limit = self.builder.bitcast(self.builder.trunc(bits.value, I32), _FLOAT)
        lanes = self.builder.fcmp_ordered(">", vector, self._splat(limit))
        mask = self.builder.zext(self.builder.bitcast(lanes, ir.IntType(LANES)), I64)
        return Int(self.builder, mask).equals(0).pick(0, 1)

    def shuffle(self, a: Vector, b: Vector, lanes: list[int]) -> Vector:
        """The lanes of `b` are numbered after those of `a`."""
        return self.builder.shuffle_vector(a, b, ir.VectorType(I32, len(lanes))(lanes))

    def totals(
        self, vectors: list[Vector], add: Callable[[Vector, Vector], Vector] | None = None
    ) -> Vector:
        """Lane i is the sum of the lanes of `vectors[i]`, which are added in a fixed order.

        Each round adds lanes whose numbers differ in one bit. While there are several vectors, two
        share the one result.
        """
        bit, add = 1, add or self.builder.fadd
        while bit < LANES:
            own = [lane + LANES * bool(lane & bit) for lane in range(LANES)]
            other = [lane ^ bit for lane in own]
            pairs = [(vectors[i], vectors[i : i + 2][-1]) for i in range(0, len(vectors), 2)]
            vectors = [add(self.shuffle(*pair, own), self.shuffle(*pair, other)) for pair in pairs]
            bit *= 2
        return vectors[0]

    def poisoned(self, poison: Vector, vector: Vector) -> Vector:
        """`poison` starts as zeros, and keeps a NaN wherever a `vector` was not finite."""
        bits = (
            self.builder.bitcast(each, _INDICES)
            for each in (poison, self.builder.fsub(vector, vector))
        )
        return self.builder.bitcast(self.builder.or_(*bits), _VECTOR)

    def is_clean(self, poison: Vector) -> Int:
        """1 if it has no NaN, and 0 if it has."""
        total = self.builder.extract_element(self.totals([poison]), I32(0))
        return Int(self.builder, self.builder.fcmp_ordered("ord", total, total)).pick(1, 0)

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result or ir.VoidType(), [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)

    def _vector_at(self, address: Int | int, offset: Int | int, kind: Any = _VECTOR) -> Any:
        return self.builder.bitcast(self.pointer(address, offset), kind.as_pointer())

    def _splat(self, scalar: Any, lanes: int = LANES) -> Any:
        blank = ir.VectorType(scalar.type, lanes)(ir.Undefined)
        return self.shuffle(self.builder.insert_element(blank, scalar, I32(0)), blank, [0] * lanes)

    def first_lanes(self, count: Int) -> Mask:
        limits = self._splat(self.builder.trunc(count.value, I32))
        return self.builder.icmp_signed("<", _INDICES(list(range(LANES))), limits)


class _Unrolled(ir.MDValue):  # type: ignore[misc]
    """A loop's metadata. LLVM wants it to name itself, which llvmlite's own class cannot hash."""

    __hash__ = object.__hash__

    def __init__(self, module: Any, times: int) -> None:
        name = ir.MetaDataString(module, "llvm.loop.unroll.count")
        hint = module.add_metadata([name, I32(times)])
        super().__init__(module, [self, hint], str(len(module.metadata)))
