"""What the kernels assume of numba beyond its documented API."""

import ctypes

import numba
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock

from podyard.kernels import _compile


def double(number: int) -> int:
    return 2 * number


def test_cpu_features_are_signed_names_between_commas():
    features = get_host_cpu_features().split(",")
    assert {feature[0] for feature in features if feature} <= {"+", "-"}


def test_compiled_code_has_an_entry_point_that_python_can_call(monkeypatch):
    monkeypatch.setattr(_compile, "_cache", lambda: None)
    (code,) = _compile._build(double, from_python=True).overloads.values()
    assert code.entry_point(21) == 42


def test_code_is_cached_where_the_setting_points_and_called_by_its_address(tmp_path, monkeypatch):
    monkeypatch.setattr(_compile, "_cache", lambda: tmp_path)
    before = numba.config.CACHE_DIR
    with global_compiler_lock:  # Compiling takes it again.
        dispatcher = _compile._build(double, from_python=False)
    assert list(tmp_path.rglob("*.nbc"))
    assert before == numba.config.CACHE_DIR

    # A status comes back; the result and any exception go through the first two arguments.
    signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    result, exception = ctypes.c_int64(), ctypes.c_void_p()
    call = signature(_compile._start(dispatcher))
    assert call(ctypes.byref(result), ctypes.byref(exception), 21) == 0
    assert result.value == 42
