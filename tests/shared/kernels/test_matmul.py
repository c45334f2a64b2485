import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_oracle import assert_agrees, fenced, finished, normal
from podyard import PodyardError, kernels
from podyard.kernels._blocked import _blocked
from podyard.kernels._by_column import _by_column
from podyard.kernels._by_row import _by_row
from podyard.kernels._dots import _dots
from podyard.kernels._planar import _planar
from podyard.kernels._product_routes import route
from podyard.kernels._streamed import _streamed
from podyard.kernels._target import LANES

LAYOUTS = {
    "plain": lambda a, place: place(a),
    "transposed": lambda a, place: place(a.T).T,
    "upside down": lambda a, place: place(a[::-1])[::-1],
    "part of wider rows": lambda a, place: place(np.hstack([a * np.nan, a]))[:, a.shape[1] :],
    "every other column": lambda a, place: place(a.repeat(2, axis=1))[:, ::2],
}
layouts = st.sampled_from(list(LAYOUTS))
sizes = st.integers(1, 9) | st.integers(1, 70) | st.integers(60, 300)

# M, N, K, whether A and B are transposed, the kernel, and whether it computes the transpose.
PATHS = {
    "square": (301, 290, 1100, 0, 0, _blocked, False),
    "both transposed": (301, 290, 1100, 1, 1, _blocked, False),
    "tall": (5000, 37, 70, 0, 0, _blocked, False),
    "one column": (1003, 1, 5001, 0, 0, _by_column, False),
    "one row by a transpose": (1, 1003, 901, 0, 1, _by_column, True),
    "a transpose by one column": (1003, 1, 901, 1, 0, _by_row, True),
    "many points in three dimensions": (90_001, 3, 3, 0, 0, _planar, False),
    "small enough to read in place": (2001, 48, 37, 0, 0, _blocked, False),
    "two columns": (1003, 2, 5001, 0, 0, _dots, False),
    "columns that leave lanes empty": (1003, LANES + 1, 5001, 0, 0, _dots, False),
    "two rows by a transpose": (2, 1003, 901, 0, 1, _dots, True),
    "one row": (1, 7001, 1301, 0, 0, _by_row, False),
    "one row by short rows": (1, 213, 5001, 0, 0, _by_row, False),
    "short rows by one column": (9003, 1, 213, 0, 0, _by_column, False),
    "a few rows": (13, 1003, 901, 1, 0, _streamed, False),
    "a transpose by a few columns": (1003, 13, 901, 1, 0, _streamed, True),
}
each_path = pytest.mark.parametrize("path", PATHS)


def operands(path):
    m, n, k, a_turned, b_turned = PATHS[path][:5]
    return normal(k, m).T if a_turned else normal(m, k), normal(n, k).T if b_turned else normal(
        k, n
    )


def assert_is_product(found, a, b):
    with np.errstate(invalid="ignore"):
        assert_agrees(found, a.astype(float) @ b, np.abs(a) @ np.abs(b))


@settings(max_examples=300)
@given(sizes, sizes, sizes | st.integers(500, 1200), layouts, layouts, st.booleans())
def test_any_shape_and_layout_agrees_with_float64_and_stays_in_bounds(m, n, k, a_is, b_is, at_end):
    def place(array):
        return fenced(array, at_end)

    a, b = LAYOUTS[a_is](normal(m, k), place), LAYOUTS[b_is](normal(k, n), place)
    out = place(np.full((m, n), np.nan, np.float32))
    assert kernels.matmul(a, b, out=out) is out
    assert_is_product(out, a, b)


@each_path
def test_each_shape_takes_its_path_and_gives_the_same_bits_on_any_threads(path):
    a, b = operands(path)
    chosen = route(a.shape, a.strides, b.shape, b.strides, False, 1)
    assert (chosen.job.kernel, chosen.flipped) == PATHS[path][5:]
    results = [kernels.matmul(a, b, threads=count) for count in (1, 2, 3, 7)]
    assert len({result.tobytes() for result in results}) == 1
    assert_is_product(results[0], a, b)


@each_path
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("spoiled", [0, 1])
def test_a_nan_or_an_infinity_goes_where_it_goes_in_numpy(path, bad, spoiled):
    both = operands(path)
    both[spoiled][-1, -1], both[spoiled][0, 0] = bad, -bad
    assert_is_product(kernels.matmul(*both), *both)


@settings(max_examples=200)
@given(sizes, sizes, sizes | st.integers(500, 1200), layouts, layouts, st.booleans(), st.data())
def test_packed_weights_a_bias_and_relu_agree_with_float64(m, n, k, a_is, b_is, at_end, data):
    def place(array):
        return fenced(array, at_end)

    a, b = LAYOUTS[a_is](normal(m, k), place), LAYOUTS[b_is](normal(k, n), place)
    weights = data.draw(st.sampled_from([np.asarray, kernels.pack]))(b)
    bias, relu = data.draw(st.sampled_from([None, place(normal(n))])), data.draw(st.booleans())
    plain = kernels.matmul(a, weights)
    assert_is_product(plain, a, b)
    out = place(np.full((m, n), np.nan, np.float32))
    kernels.matmul(a, weights, bias=bias, relu=relu, out=out)
    np.testing.assert_array_equal(out, finished(plain, bias, relu))


@each_path
@pytest.mark.parametrize("prepare", [np.asarray, kernels.pack])
def test_each_path_finishes_as_numpy_would_and_relu_keeps_a_nan(path, prepare):
    a, b = operands(path)
    a[-1, -1], bias, weights = np.nan, normal(b.shape[1]), prepare(b)
    expected = finished(kernels.matmul(a, weights, threads=1), bias, relu=True)
    assert np.isnan(expected[-1]).all()
    for threads in (1, 3):
        found = kernels.matmul(a, weights, bias=bias, relu=True, threads=threads)
        np.testing.assert_array_equal(found, expected)


@each_path
def test_a_cancelled_product_stops(path):
    (a, b), cancel = operands(path), kernels.Cancel()
    out = np.full((len(a), b.shape[1]), np.nan, np.float32)
    cancel.set()
    with pytest.raises(kernels.Cancelled):
        kernels.matmul(a, b, out=out, cancel=cancel)
    assert np.isnan(out).all()


def test_a_small_product_that_is_repeated_is_not_taken_for_another():
    def alike(*shape):
        array = normal(*shape)
        unaligned = np.frombuffer(b"." + array.tobytes(), "f", offset=1).reshape(shape)
        others = np.asfortranarray(array), array[::-1], array.repeat(2, axis=-1)[..., ::2]
        kinds = array.astype(">f4"), array.astype("i4"), array.astype("f8"), array.tolist()
        return [array, unaligned, *others, *kinds]

    lefts = [*alike(20, 20), *alike(20), normal(1, 20), normal(4116, 20), normal(20, 20, 20)]
    rights = [*alike(20, 20), *alike(20), normal(20, 1), normal(20, 3)]
    for _ in range(2):
        for a, b in itertools.product(lefts, rights):
            assert_is_product(kernels.matmul(a, b), np.asarray(a), np.asarray(b))
    a = normal(20, 20)
    np.testing.assert_array_equal(kernels.matmul(a, a, relu=True), kernels.matmul(a, a).clip(0))
    with pytest.raises(ValueError, match="threads must be"):
        kernels.matmul(a, a, threads=0)


@pytest.mark.parametrize("columns", [1, 2, 3])
def test_a_very_long_sum_of_positive_terms_stays_accurate(columns):
    a, b = np.abs(normal(2**20)), np.abs(normal(2**20, columns))
    assert_is_product(kernels.matmul(a, b), a, b)


def test_transposed_operands_are_not_copied():
    a, b = operands("both transposed")
    out = kernels.matmul(a, b, threads=1)
    tracemalloc.start()
    kernels.matmul(a, b, threads=1, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes / 10


@pytest.mark.parametrize(
    ("a", "b"),
    [
        *[((0, 5), (5, 3)), ((4, 0), (0, 3)), ((4, 5), (5, 0)), ((0,), (0,)), ((4, 0), (0,))],
        *[((99,), (99,)), ((70, 99), (99,)), ((99,), (99, 70)), ((1,), (1,))],
    ],
)
@pytest.mark.parametrize("step", [1, 2, -1])
def test_vectors_and_empty_arrays_give_what_numpy_gives(a, b, step):
    a, b = (normal(*shape).repeat(abs(step), axis=0)[::step] for shape in (a, b))
    assert_is_product(kernels.matmul(a, b), a, b)


def test_other_kinds_of_real_array_are_rounded_to_float32():
    whole = np.arange(12).reshape(3, 4)
    unaligned = np.frombuffer(b"." + whole.astype("f").tobytes(), "f", offset=1).reshape(3, 4)
    ones = np.broadcast_to(np.float32(1), (4, 2))
    for a in (whole, whole.tolist(), whole.astype(">f4"), whole.astype("f2"), whole > 5, unaligned):
        np.testing.assert_array_equal(kernels.matmul(a, ones), np.asarray(a, float) @ ones)


@pytest.mark.parametrize("bias", [-2, [-2], [1, -2, 3], np.array([[1, 0, -2, 0, 3]])[:, ::2]])
@pytest.mark.parametrize(("a", "b"), [((4, 5), (5, 3)), ((5,), (5, 3)), ((4, 0), (0, 3))])
def test_a_bias_is_any_row_or_one_number_even_with_nothing_to_add_it_to(a, b, bias):
    found = kernels.matmul(np.ones(a), np.ones(b), bias=bias, relu=True)
    expected = np.maximum(np.ones(a) @ np.ones(b) + np.ravel(bias), 0)
    np.testing.assert_array_equal(found, expected.astype(np.float32), strict=True)


def test_mistakes_are_named():
    square = normal(3, 3)
    with pytest.raises(PodyardError, match=r"2x3.*4x5"):
        kernels.matmul(normal(2, 3), normal(4, 5))
    with pytest.raises(PodyardError, match="b is a scalar"):
        kernels.matmul(square, 2)
    with pytest.raises(PodyardError, match="stacks of 7x2 and 3 do not broadcast"):
        kernels.matmul(normal(7, 2, 3, 3), normal(3, 3, 3))
    for bias in (normal(2), normal(3, 1), square, normal(0)):
        with pytest.raises(PodyardError, match="one number for each column of the result: 3"):
            kernels.matmul(square, square, bias=bias)
    with pytest.raises(ValueError, match="overlap"):
        kernels.matmul(normal(3, 3), normal(3, 3), bias=square[0], out=square)
    with pytest.raises(TypeError, match="b has dtype complex"):
        kernels.matmul(square, square * 1j)
    with pytest.raises(ValueError, match="overlap"):
        kernels.matmul(square, square, out=square)
    for relu in (6, "gelu", None):
        with pytest.raises(TypeError, match="relu is True or False"):
            kernels.matmul(square, square, relu=relu)
    with pytest.raises(PodyardError, match="is not contiguous"):
        kernels.matmul(square, square, out=normal(3, 6)[:, :3])
    with pytest.raises(ValueError, match="float32 array of 3x3"):
        kernels.matmul(square, square, out=np.empty((3, 3)))
    with pytest.raises(ValueError, match="threads must be"):
        kernels.matmul(square, square, threads=0)
