"""The CPU that the kernels are compiled for, and where the compiled code is kept."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.codegen import get_host_cpu_features

from podyard.home import cache_folder

_F = TypeVar("_F", bound=Callable[..., Any])


def _vector_unit() -> tuple[str, int, int]:
    """Its name, its floats in a vector, and its registers.

    This is numba's target, which NUMBA_CPU_NAME can make different from the host.
    """
    chosen = numba.config.CPU_FEATURES
    features = (get_host_cpu_features() if chosen is None else chosen).split(",")
    if "+avx512f" in features:
        return "AVX-512", 16, 32
    if "+avx" in features:
        return ("AVX2" if "+avx2" in features else "AVX"), 8, 16
    if os.uname().machine in ("aarch64", "arm64"):
        return "NEON", 4, 32
    return "128-bit", 4, 16


VECTOR_UNIT, LANES, REGISTERS = _vector_unit()


def _cache() -> Path | None:
    """A folder named for all of this package's source, or None if none can be written.

    numba notices a change only in a cached function's own file. A caller cached with an old tile
    would go on running it, through raw pointers.
    """
    digest = hashlib.sha256(VECTOR_UNIT.encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    folder = cache_folder() / "kernels" / digest.hexdigest()[:16]
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


_CACHE = _cache()


def compiled(function: _F) -> _F:
    """Compile on first use, without the GIL, and cache the result."""
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_CACHE or "")
    try:
        options = {"nogil": True, "error_model": "numpy", "cache": _CACHE is not None}
        return cast(_F, numba.njit(**options)(function))
    finally:
        numba.config.CACHE_DIR = theirs
