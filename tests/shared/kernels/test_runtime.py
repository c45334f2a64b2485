"""Threads, forks, cancelling, the cache, and other CPUs than this one."""

import copy
import multiprocessing
import os
import platform
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from kernel_oracle import normal
from podyard import kernels
from podyard.base.home import cache_folder
from podyard.kernels._target import LANES

COUNT_COMPILATIONS = """
import numpy as np
from numba.core.event import install_recorder
from podyard import kernels

with install_recorder("numba:compile") as warming:
    kernels.warm_up()
with install_recorder("numba:compile") as later:
    for m, n in ((300, 300), (300, 1), (1, 300)):
        kernels.matmul(np.ones((m, 900)), np.ones((900, n)), threads=2)
    for w, groups in (((3, 3, 64, 64), 1), ((2, 2, 64, 64), 1), ((3, 3, 1, 64), 64)):
        kernels.conv2d(np.ones((1, 50, 50, 64)), np.ones(w), groups=groups, threads=2)
print(len(warming.buffer), len(later.buffer))
"""
ON_A_SMALL_STACK = """
import os, threading
import numpy as np
from podyard import kernels

a = np.ones((32, 32), "f")
kernels.matmul(a, a)
threading.stack_size(max(36_864, os.sysconf("SC_THREAD_STACK_MIN")))
threading.Thread(target=lambda: print(kernels.matmul(a, a)[0, 0])).start()
"""


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def test_many_callers_at_once_each_get_their_own_answer():
    cases = [(normal(100 + i, 300), normal(300, 200 - i)) for i in range(8)]
    expected = [kernels.matmul(*case, threads=1).tobytes() for case in cases]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda case: kernels.matmul(*case, threads=3).tobytes(), cases * 20)
        assert list(found) == expected * 20


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_use_threads():
    a = normal(300, 300)
    expected = kernels.matmul(a, a, threads=2)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(kernels.matmul(a, a, threads=2), expected)
    )
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("threads", [1, 2])
def test_a_cancel_stops_a_product_that_is_under_way(threads):
    # Hours of arithmetic, in little memory.
    ones = np.ones(2**24, np.float32)
    a, b = np.broadcast_to(ones, (2048, 2**24)), np.broadcast_to(ones, (2048, 2**24)).T
    cancel, out = kernels.Cancel(), np.zeros((2048, 2048), np.float32)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(kernels.matmul, a, b, threads=threads, out=out, cancel=cancel)
        while not (out[0, 0] or call.done()):
            time.sleep(0.001)
        cancel.set()
        assert isinstance(call.exception(), kernels.Cancelled)
    assert out.max() < 2**24


def test_a_copy_of_a_cancel_stops_its_own_calls_alone():
    a, original = normal(9, 9), kernels.Cancel()
    other = copy.deepcopy(original)
    original.set()
    found = kernels.matmul(a, a, out=np.zeros_like(a), cancel=other)
    np.testing.assert_array_equal(found, kernels.matmul(a, a))


def test_a_thread_with_a_small_stack_can_repeat_a_product():
    assert python("-c", ON_A_SMALL_STACK) == "32.0"


def test_a_seeded_cache_leaves_nothing_to_compile(tmp_path):
    kernels.warm_up()
    seed = str(cache_folder() / "kernels")
    counts = python("-c", COUNT_COMPILATIONS, PODYARD_CACHE=str(tmp_path), PODYARD_KERNEL_SEED=seed)
    assert counts == "0 0"


@pytest.mark.heavy
def test_without_a_cache_warming_up_compiles_every_path(tmp_path):
    (tmp_path / "a file").touch()
    warming, later = python("-c", COUNT_COMPILATIONS, PODYARD_CACHE=f"{tmp_path}/a file").split()
    assert int(warming) > int(later) == 0


@pytest.mark.heavy
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("unit", "cpu", "features", "lanes"),
    [("AVX2", "haswell", "+avx,+avx2,+fma", 8), ("128-bit", "x86-64", "", 4)],
)
def test_narrower_vector_units_pass_the_same_tests(unit, cpu, features, lanes):
    if platform.machine() != "x86_64" or lanes >= LANES:
        pytest.skip(f"this CPU has nothing wider than {unit}")
    target = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    ask = "from podyard.kernels._target import VECTOR_UNIT; print(VECTOR_UNIT)"
    assert python("-c", ask, **target) == unit
    names = "test_matmul.py", "test_stacks.py", "test_conv2d.py", "test_pack.py"
    files = [str(Path(__file__).with_name(name)) for name in names]
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", *files, **target)
