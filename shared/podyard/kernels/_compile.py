"""The three kinds of compiled function, and where their machine code is kept.

- An `emitted` function writes vector IR into whichever function calls it.
- A `routine` is numba code that is compiled once and called by its symbol. A plain `njit` function
  is optimised again inside each of its callers, which for the tile would take seconds.
- An `entry` is called from Python, and releases the GIL unless it is a `brief_entry`.

Their annotations are their signatures: an argument is an integer or a named tuple of integers.
"""

import hashlib
import inspect
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numba
from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from podyard.base.home import cache_folder
from podyard.kernels._ir import I64, Emitter, Int
from podyard.kernels._target import VECTOR_UNIT

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")
_Fields = TypeVar("_Fields", bound=tuple[Any, ...])

_sources: dict[object, Any] = {}
"""The Python function behind each routine and entry."""
_entries: dict[object, bool] = {}
"""Whether each releases the GIL."""
_machine_code: dict[object, Any] = {}


@overload
def emitted(function: Callable[..., Int | None]) -> Callable[..., int]: ...
@overload
def emitted(function: Callable[..., _Fields]) -> Callable[..., _Fields]: ...
def emitted(function: Callable[..., object]) -> Callable[..., Any]:
    """`function` takes an `Emitter`, and then its caller's arguments with each integer an `Int`."""
    kinds, returned = _arguments(function)[1:], _type(function.__annotations__["return"])

    def generate(context: Any, builder: Any, _: Any, values: list[Any]) -> Any:
        def wrap(kind: Any, value: Any) -> Any:
            if kind == types.int64:
                return Int(builder, value)
            fields = cgutils.unpack_tuple(builder, value)
            return kind.instance_class(*(Int(builder, field) for field in fields))

        result = function(Emitter(builder), *map(wrap, kinds, values))
        if isinstance(result, tuple):
            return context.make_tuple(builder, returned, [field.value for field in result])
        return result.value if isinstance(result, Int) else I64(0)

    return cast(Callable[..., Any], _intrinsic(function, returned(*kinds), generate))


def routine(function: _F) -> _F:
    """Only compiled code can call the result. Python can ask for its `address`."""
    signature = _signature(function)

    def generate(context: Any, builder: Any, _: Any, values: list[Any]) -> Any:
        kind = context.call_conv.get_function_type(signature.return_type, signature.args)
        callee = cgutils.get_or_insert_function(builder.module, kind, _symbol(function))
        return _call(context, builder, callee, signature, values)

    handle = _intrinsic(function, signature, generate)
    _sources[handle] = function
    return cast(_F, handle)


def indirect(*arguments: type) -> Callable[..., int]:
    """For compiled code: calls the routine at an address, with such `arguments` after it."""
    signature = types.int64(*map(_type, arguments))

    def generate(context: Any, builder: Any, _: Any, values: list[Any]) -> Any:
        kind = context.call_conv.get_function_type(signature.return_type, signature.args)
        callee = builder.inttoptr(values[0], kind.as_pointer())
        return _call(context, builder, callee, signature, values[1:])

    with_address = types.int64(types.int64, *signature.args)
    return cast(Callable[..., int], _intrinsic(indirect, with_address, generate))


def entry(function: _F, releases_gil: bool = True) -> Callable[[], _F]:
    """Call the result to get the compiled function, without numba's choosing by types before it."""

    @cache
    def load() -> _F:
        (code,) = _load(load).overloads.values()
        return cast(_F, code.entry_point)

    _sources[load] = function
    _entries[load] = releases_gil
    return load


def brief_entry(function: _F) -> Callable[[], _F]:
    return entry(function, releases_gil=False)


def reader(kind: type[_T]) -> Callable[[int], _T]:
    """For compiled code: reads a named tuple from a table of its fields."""
    result = _type(kind)

    def generate(context: Any, builder: Any, _: Any, values: list[Any]) -> Any:
        table, emit = Int(builder, values[0]), Emitter(builder)
        fields = [emit.word(table, index).value for index in range(len(result))]
        return context.make_tuple(builder, result, fields)

    return cast(Callable[[int], _T], _intrinsic(kind, result(types.int64), generate))


def address(handle: object) -> int:
    """Where a routine's machine code starts, in bytes. This compiles it if need be."""
    return _start(_load(handle))


def warm_up() -> None:
    """Compile every path, or load it from the cache, so that no later call pays for it."""
    for handle in _sources:
        _load(handle)


def _load(handle: object) -> Any:
    with global_compiler_lock:
        if handle not in _machine_code:
            function = _sources[handle]
            for name in function.__code__.co_names:
                callee = function.__globals__.get(name)
                if any(callee is known for known in _sources):
                    _load(callee)  # Cached code links by symbol too, so its callees come first.
            _machine_code[handle] = _build(function, handle in _entries, _entries.get(handle, True))
        return _machine_code[handle]


def _build(function: Any, from_python: bool, releases_gil: bool = True) -> Any:
    folder = _cache()
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder or "")
    try:
        dispatcher = numba.njit(
            _signature(function),
            cache=folder is not None,
            error_model="numpy",
            nogil=releases_gil,
            no_cfunc_wrapper=True,
            no_cpython_wrapper=not from_python,
        )(function)
    finally:
        numba.config.CACHE_DIR = theirs
    binding.add_symbol(_symbol(function), _start(dispatcher))
    return dispatcher


@cache
def _cache() -> Path | None:
    """A folder named for all of this package's source, or None if none can be written.

    numba notices a change only in a cached function's own file. A caller cached with an old tile
    would go on running it, through raw pointers.
    """
    digest = hashlib.sha256(VECTOR_UNIT.encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    folder = cache_folder() / "kernels" / digest.hexdigest()[:16]
    if (seed := os.environ.get("PODYARD_KERNEL_SEED")) and not folder.exists():
        # A sandbox sees its worker's cache read-only, and numba reads only one that it can write.
        with suppress(OSError):
            shutil.copytree(Path(seed, folder.name), folder)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


def _intrinsic(named_for: Any, signature: Any, generate: Any) -> Any:
    def typer(*_: Any) -> Any:
        return signature, generate

    typer.__name__ = named_for.__name__
    typer.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter(f"_{index}", inspect.Parameter.POSITIONAL_OR_KEYWORD)
            for index in range(1 + len(signature.args))
        ]
    )
    return intrinsic(typer)


def _start(dispatcher: Any) -> int:
    (code,) = dispatcher.overloads.values()
    return int(code.library.get_pointer_to_function(code.fndesc.llvm_func_name))


def _call(context: Any, builder: Any, callee: Any, signature: Any, values: list[Any]) -> Any:
    """Routines raise nothing, so their status is not looked at."""
    kinds = signature.return_type, signature.args
    return context.call_conv.call_function(builder, callee, *kinds, values)[1]


def _symbol(function: Any) -> str:
    return f"{function.__module__}.{function.__name__}"


def _signature(function: Any) -> Any:
    result = types.int64 if function.__annotations__["return"] is int else types.void
    return result(*_arguments(function))


def _arguments(function: Any) -> list[Any]:
    return [_type(each.annotation) for each in inspect.signature(function).parameters.values()]


def _type(annotation: Any) -> Any:
    fields = getattr(annotation, "_fields", None)
    return types.NamedUniTuple(types.int64, len(fields), annotation) if fields else types.int64
