import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_oracle import assert_agrees, fenced, finished, normal
from podyard import PodyardError, kernels
from podyard.base.shapes import pair
from podyard.kernels._conv_routes import route
from podyard.kernels._depthwise import depthwise
from podyard.kernels._depthwise_narrow import depthwise_narrow
from podyard.kernels._direct import direct
from podyard.kernels._planar import planar
from podyard.kernels._problems import Layer
from podyard.kernels._target import LANES
from podyard_loadtest.bench.kernels.reference import correlate

# The shapes of x and w, the options, and the kernel that runs.
LAYERS = {
    "direct": ((2, 31, 29, 5), (7, 7, 5, 70), {"stride": 2, "padding": 3}, "_direct"),
    "rows too long for one block": ((1, 9, 9, 450), (2, 3, 450, 300), {"padding": 1}, "_direct"),
    "a long signal": ((1, 1, 20_000, 4), (1, 9, 4, 32), {"padding": (0, 4)}, "_direct"),
    "widely dilated": ((1, 70, 70, 64), (3, 3, 64, 16), {"padding": 30, "dilation": 30}, "_direct"),
    "one by one": ((2, 15, 15, 99), (1, 1, 99, 70), {}, "_blocked"),
    "grouped": ((2, 9, 9, 60), (3, 3, 20, 141), {"padding": 1, "groups": 3}, "_direct"),
    "depthwise": ((3, 45, 45, 70), (3, 3, 1, 70), {"padding": 1, "groups": 70}, "_depthwise"),
    "depthwise, larger than its image": (
        (3, 9, 7, 70),
        (21, 19, 1, 70),
        {"padding": (10, 9), "groups": 70},
        "_depthwise",
    ),
    "depthwise, doubled": ((2, 45, 45, 21), (3, 3, 1, 42), {"stride": 2, "groups": 21}, "_planar"),
    "depthwise, to one pixel": (
        (301, 7, 7, 70),
        (7, 7, 1, 70),
        {"groups": 70},
        "_depthwise_narrow",
    ),
    "depthwise, down one column": (
        (3, 900, 1, 70),
        (9, 1, 1, 70),
        {"stride": 2, "padding": (4, 0), "groups": 70},
        "_depthwise",
    ),
    "grouped, one by one": ((900, 2, 2, 6), (1, 1, 2, 6), {"groups": 3}, "_planar"),
    "narrow groups": ((2, 30, 29, 74), (3, 3, 2, 74), {"padding": 1, "groups": 37}, "_planar"),
    "three colours to three": ((1, 200, 301, 3), (5, 5, 3, 3), {"padding": 2}, "_planar"),
    "many channels to one": ((1, 60, 70, 150), (3, 3, 150, 1), {"padding": 1}, "_planar"),
    "a long signal to two": ((1, 1, 90_000, 1), (1, 9, 1, 2), {"padding": (0, 4)}, "_planar"),
    "Winograd, shared filters": ((3, 30, 29, 33), (3, 3, 33, 70), {"padding": 1}, "_convolve"),
    "Winograd, filters in slices": (
        (1, 15, 16, 131),
        (3, 3, 131, 193),
        {"padding": 1},
        "_convolve",
    ),
    "Winograd, many filters on a small map": (
        (1, 7, 7, 384),
        (3, 3, 384, 192),
        {"padding": 1},
        "_convolve",
    ),
    "Winograd, 5x5": ((1, 21, 20, 50), (5, 5, 50, 35), {"padding": 2}, "_convolve"),
}
each_layer = pytest.mark.parametrize("layer", LAYERS)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def operands(layer):
    x, w, options, _ = LAYERS[layer]
    return normal(*x), normal(*w), options


def layer_of(x, w, stride=1, padding=0, dilation=1, groups=1):
    return Layer.of(x.shape, w.shape, pair(stride), pair(padding), pair(dilation), groups)


def assert_is_correlation(y, x, w, options):
    with np.errstate(invalid="ignore"):
        exact = correlate(x, w, **options)
    assert_agrees(y, exact, np.abs(exact[np.isfinite(exact)]).max(initial=0), 1e-5)


def assert_agrees_in_bounds(x, w, options, at_end):
    shape = kernels.conv2d(x, w, **options).shape
    out = fenced(np.full(shape, np.nan, np.float32), at_end)
    assert kernels.conv2d(fenced(x, at_end), fenced(w, at_end), **options, out=out) is out
    assert_is_correlation(out, x, w, options)

    packed, bias = kernels.pack(w), fenced(normal(w.shape[3]), at_end)
    plain = kernels.conv2d(x, packed, **options)
    assert_is_correlation(plain, x, w, options)
    kernels.conv2d(fenced(x, at_end), packed, **options, bias=bias, relu=True, out=out)
    np.testing.assert_array_equal(out, finished(plain, bias, relu=True))


@settings(max_examples=120)
@given(
    image=pairs(7, 14),
    window=pairs(1, 4),
    groups=st.sampled_from([1, 2, 5, 19]),
    in_a_group=st.just((1, 1)) | pairs(1, 4) | pairs(1, 70),
    options=st.fixed_dictionaries(
        {"stride": pairs(1, 3), "padding": pairs(0, 4), "dilation": pairs(1, 2)}
    ),
    at_end=st.booleans(),
)
def test_any_layer_agrees_with_float64_and_stays_in_bounds(
    image, window, groups, in_a_group, options, at_end
):
    channels, filters = in_a_group
    x, w = normal(2, *image, groups * channels), normal(*window, channels, groups * filters)
    assert_agrees_in_bounds(x, w, options | {"groups": groups}, at_end)


@pytest.mark.parametrize("path", [direct, planar, depthwise, depthwise_narrow])
@settings(max_examples=120)
@given(
    window=pairs(1, 4) | pairs(1, 9),
    beyond=pairs(0, 5) | pairs(0, 40),
    groups=st.sampled_from([1, 2, 3, 4, 19]),
    in_a_group=pairs(1, 2) | pairs(1, 4) | pairs(1, 25),
    options=st.fixed_dictionaries(
        {"stride": pairs(1, 3), "padding": pairs(0, 9), "dilation": st.just((1, 1)) | pairs(1, 3)}
    ),
    at_end=st.booleans(),
)
def test_each_path_is_right_on_any_layer_even_one_that_another_would_take(
    path, window, beyond, groups, in_a_group, options, at_end
):
    channels, filters = in_a_group
    if path is depthwise:
        groups, channels, filters = LANES + (channels - 1) * filters, 1, 1
    if path is depthwise_narrow:
        groups, channels, filters = 1 + channels * filters, 1, 1
    sides = zip(window, options["dilation"], options["padding"], beyond, strict=True)
    image = [max(1, (taps - 1) * gap + 1 - 2 * pad) + more for taps, gap, pad, more in sides]
    x = fenced(normal(2, *image, groups * channels), at_end)
    w = fenced(normal(*window, channels, groups * filters), at_end)
    layer, bias = layer_of(x, w, **options, groups=groups), fenced(normal(w.shape[3]), at_end)
    plain, fused = (fenced(np.full(layer.shape, np.nan, np.float32), at_end) for _ in range(2))
    path(layer, 1).run(x, w, plain)
    assert_is_correlation(plain, x, w, options | {"groups": groups})
    path(layer, 3).run(x, w, fused, bias, relu=True)
    np.testing.assert_array_equal(fused, finished(plain, bias, relu=True))


@settings(max_examples=30)
@given(pairs(5, 22), st.sampled_from([3, 5]), pairs(16, 140), pairs(0, 6), st.booleans())
def test_winograd_agrees_with_float64_and_stays_in_bounds(image, taps, channels, padding, at_end):
    x, w = normal(2, *image, channels[0]), normal(taps, taps, *channels)
    assert_agrees_in_bounds(x, w, {"padding": padding}, at_end)


@each_layer
def test_each_layer_takes_its_path_and_gives_the_same_bits_on_any_threads(layer):
    x, w, options = operands(layer)
    assert route(layer_of(x, w, **options), False, True, 1).job.kernel.__name__ == LAYERS[layer][3]
    results = [kernels.conv2d(x, w, **options, threads=count) for count in (1, 2, 3, 7)]
    assert len({result.tobytes() for result in results}) == 1
    assert_is_correlation(results[0], x, w, options)
    plainly = kernels.conv2d(x, w, **options, winograd=False)
    assert (plainly != results[0]).any() == layer.startswith("Winograd")


@each_layer
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("spoiled", [0, 1])
def test_a_nan_or_an_infinity_goes_where_it_goes_in_numpy(layer, bad, spoiled):
    *both, options = operands(layer)
    both[spoiled][-1, -1, -1, -1] = bad
    assert_is_correlation(kernels.conv2d(*both, **options), *both, options)


@pytest.mark.parametrize("step", ["stride", "dilation"])
def test_padding_that_no_window_reads_is_not_written_out(step):
    """Written out, it would take petabytes. A narrower one puts the same pixels in each window."""
    x, w = normal(2, 5, 4, 20), normal(3, 3, 20, 24)
    y = kernels.conv2d(x, w, **{"padding": 10**7, step: 10**7})
    assert_is_correlation(y, x, w, {"padding": 10, step: 10})


def test_winograd_does_not_overflow_where_the_answer_is_finite():
    x, w, options = operands("Winograd, shared filters")
    x, w = np.sign(x) * np.float32(3e38), w * np.float32(1e-4)
    assert_is_correlation(kernels.conv2d(x, w, **options), x, w, options)


@pytest.mark.parametrize("layer", [name for name in LAYERS if name.startswith("Winograd")])
@pytest.mark.parametrize("density", [1, 0.02])
def test_a_huge_value_does_not_spoil_outputs_whose_windows_miss_it(layer, density):
    x, w, options = operands(layer)
    x = x * (np.random.default_rng(0).random(x.shape) < density)
    for row, column in np.ndindex(4, 4):
        spiked, marked = x.copy(), np.zeros_like(x)
        spiked[-1, row, column, -1], marked[-1, row, column, -1] = -1e8, 1
        missed = kernels.conv2d(marked, np.ones_like(w), **options, winograd=False) == 0
        found = kernels.conv2d(spiked, w, **options)[missed]
        exact = kernels.conv2d(spiked, w, **options, winograd=False)[missed]
        assert_agrees(found, exact, np.abs(exact).max(), 1e-5)


ORDINARY = {
    "ReLU": lambda x, chance: np.maximum(x, 0),
    "sparse": lambda x, chance: x * (chance < 0.005),
    "sparse pixels": lambda x, chance: x * (chance[..., :1] < 0.1),
    "bytes": lambda x, chance: np.round(255 * chance[..., :1] ** 8) + 0 * x,
    "channels of unlike scales": lambda x, chance: x * np.logspace(-6, 6, x.shape[3]),
    "images of unlike scales": lambda x, chance: x * np.logspace(-9, 9, 4)[:, None, None, None],
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_activations_keep_to_winograd(kind):
    x, w = normal(4, 56, 56, 32), normal(3, 3, 32, 64)
    x = ORDINARY[kind](x, np.random.default_rng(0).random(x.shape))
    assert (kernels.conv2d(x, w, 1, 1) != kernels.conv2d(x, w, 1, 1, winograd=False)).any()


def test_a_pixel_just_within_winograds_range_costs_about_a_thousandth():
    x, w = normal(1, 30, 30, 64), normal(3, 3, 64, 64)
    x[0, 9, 9] = 1500
    found, exact = kernels.conv2d(x, w, 1, 1), correlate(x, w, padding=1)
    found[0, 8:11, 8:11] = exact[0, 8:11, 8:11] = 0
    assert_agrees(found, exact, exact.std(), 2e-3)


def test_without_winograd_whole_numbers_are_exact():
    x, w, options = operands("Winograd, shared filters")
    x, w = np.round(x * 9), np.round(w * 9)
    y = kernels.conv2d(x, w, **options, winograd=False)
    np.testing.assert_array_equal(y, correlate(x, w, **options))


@each_layer
@pytest.mark.parametrize("prepare", [np.asarray, kernels.pack])
def test_each_layer_finishes_as_numpy_would_on_any_threads(layer, prepare):
    x, w, options = operands(layer)
    weights, bias = prepare(w), fenced(normal(w.shape[3]), at_end=True)
    for spoiled in (False, True):
        x[-1, -1, -1, -1] = np.nan if spoiled else 1
        plain = kernels.conv2d(x, weights, **options, threads=1)
        assert_is_correlation(plain, x, w, options)
        for threads, added, relu in ((1, bias, False), (2, None, True), (3, bias, True)):
            found = kernels.conv2d(x, weights, **options, bias=added, relu=relu, threads=threads)
            np.testing.assert_array_equal(found, finished(plain, added, relu))


@each_layer
def test_a_cancelled_convolution_stops(layer):
    (x, w, options), cancel = operands(layer), kernels.Cancel()
    out = kernels.conv2d(x, w, **options) * np.nan
    cancel.set()
    with pytest.raises(kernels.Cancelled):
        kernels.conv2d(x, w, **options, out=out, cancel=cancel)
    assert np.isnan(out).all()


@pytest.mark.parametrize(
    ("x", "w", "y"),
    [
        ((0, 5, 5, 3), (3, 3, 3, 4), (0, 7, 7, 4)),
        ((2, 5, 5, 0), (3, 3, 0, 4), (2, 7, 7, 4)),
        ((2, 5, 5, 3), (3, 3, 3, 0), (2, 7, 7, 0)),
        ((2, 0, 5, 3), (3, 3, 3, 4), (2, 2, 7, 4)),
        ((9, 40, 0, 64), (3, 3, 64, 64), (9, 42, 2, 64)),
    ],
)
def test_empty_arrays_give_empty_sums(x, w, y):
    found = kernels.conv2d(normal(*x), normal(*w), padding=2)
    np.testing.assert_array_equal(found, np.zeros(y, np.float32), strict=True)


def test_views_in_pytorchs_layout_and_numpys_integers_work():
    x, w = normal(2, 5, 9, 8).transpose(0, 2, 3, 1), normal(7, 5, 3, 2).transpose(2, 3, 1, 0)
    y = kernels.conv2d(x, w, np.array([2, 1]), np.uint8(200), groups=np.int8(1))
    assert_is_correlation(y, x, w, {"stride": (2, 1), "padding": 200})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"groups": 3}, "6 channels, but w takes 3 in each of 3 groups"),
        ({"groups": 0}, "groups .0. must be 1 or more"),
        ({"groups": 2, "dilation": 4}, "dilated to 9x9, does not fit the padded 8x8"),
        ({"groups": 2, "stride": 1.5}, "stride must be a whole number.*1.5"),
        ({"groups": 2, "stride": np.ones(4)}, "stride must be .* not an array of 4"),
        ({"groups": 2, "stride": 2**57}, "must be under 2..31"),
        ({}, "With groups=2 they would fit"),
        ({"groups": 2, "padding": "same"}, "whole number.*'same'"),
        ({"groups": 2, "padding": (1, 1, 1)}, "a height and a width"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(PodyardError, match=words):
        kernels.conv2d(normal(1, 8, 8, 6), normal(3, 3, 3, 4), **options)


def test_a_filter_of_very_many_numbers_takes_a_few_words_for_each_and_keeps_none():
    x, w = np.ones((1, 1, 1, taps := 10**6), np.float32), np.ones((1, 1, taps, 1), np.float32)
    kernels.conv2d(x[..., :9], w[:, :, :9], stride=2)
    tracemalloc.start()
    try:
        assert kernels.conv2d(x, w, stride=2).item() == taps
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (kept < taps, peak < 24 * taps) == (True, True)
