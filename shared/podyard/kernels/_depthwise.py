"""Depthwise convolution. Each channel has its own filter, so vectors run along the channels.

The image is read where it lies. For each strip of outputs, a table lists the address of every pixel
that the strip reads, with a pixel of zeros for the padding. That table then serves all channels.

Taps that meet only padding are passed over, which for a large filter on a small image is most of
them. That is not done if a weight is not finite, since zero times it is not zero.
"""

import math
from typing import NamedTuple

import numpy as np

from podyard.kernels._atomics import peek
from podyard.kernels._blocks import pieces, round_up, worth
from podyard.kernels._compile import emitted, reader, routine
from podyard.kernels._finish import Finish, finish_columns
from podyard.kernels._ir import WORD, WORDS, Emitter, Int, Sum, Word
from podyard.kernels._job import Job
from podyard.kernels._moves import clear
from podyard.kernels._problems import Layer
from podyard.kernels._target import L2, LANES, LINE
from podyard.kernels._threads import Call

_STRIPS = 8, 7, 4
"""How many outputs of a row may be computed at once."""
_SHARED_TAPS = 3
"""So many taps side by side share their inputs, at the strides of `_SHARING`."""
_SHARING = 1, 2
_FROM_MEMORY = 8 * L2
"""Smaller images are likely to be in some cache, and prefetching them only takes time."""
_AHEAD = 64 * LINE
_WORK = 2**24
"""About the most multiply-adds in a task."""


class _Plan(NamedTuple):
    """It is followed by where each input of a strip is in its row, in bytes from the first."""

    height: Word
    width: Word
    channels: Word
    out_height: Word
    out_width: Word
    above: Word
    beside: Word
    taps_down: Word
    taps_across: Word
    stride_down: Word
    stride_across: Word
    dilation_down: Word
    dilation_across: Word
    window_height: Word
    window_width: Word
    strip: Word
    strips_across: Word
    strips: Word
    task_strips: Word
    sharing: Word
    """The stride if neighbouring taps share inputs. If zero, each tap lists its own."""
    inputs: Word
    """Of a strip, in one row."""
    new_rows: Word
    """How many of a window's last rows to prefetch: those that the outputs above did not read."""
    zeros_at: Word
    waste_at: Word
    table_at: Word


_read = reader(_Plan)
_COLUMNS_AT = WORD * len(_Plan._fields)


def suits(layer: Layer) -> bool:
    return layer.is_depthwise and layer.channels >= LANES


def cost(layer: Layer) -> float:
    """In multiply-adds of a vector."""
    strip, taps = _strip(layer), math.prod(layer.window)
    strips = layer.images * layer.out_height * pieces(layer.out_width, strip)
    return strips * (pieces(layer.channels, LANES) + 1) * max(strip, 6) * (1.2 * taps + 2)


def _strip(layer: Layer) -> int:
    return min(_STRIPS, key=lambda strip: pieces(layer.out_width, strip) * max(strip, 6))


def depthwise(layer: Layer, threads: int) -> Job:
    strip, taps, stride = _strip(layer), layer.window[1], layer.stride[1]
    sharing = stride if stride in _SHARING and layer.dilation[1] == 1 and taps >= stride else 0
    if sharing:
        columns = np.arange((strip - 1) * stride + taps)
    else:
        columns = np.add.outer(np.arange(taps) * layer.dilation[1], np.arange(strip) * stride)
    across = pieces(layer.out_width, strip)
    strips = layer.images * layer.out_height * across
    threads = worth(threads, 4 * layer.multiply_adds)
    tasks = round_up(pieces(layer.multiply_adds, _WORK), threads)
    task_strips = max(pieces(strips, tasks), min(16, pieces(strips, threads)))
    room = round_up(layer.channels, LINE)
    zeros_at = math.prod(layer.window) * room
    floats = layer.images * layer.height * layer.width * layer.channels
    plan = _Plan(
        height=layer.height,
        width=layer.width,
        channels=layer.channels,
        out_height=layer.out_height,
        out_width=layer.out_width,
        above=layer.padding[0],
        beside=layer.padding[1],
        taps_down=layer.window[0],
        taps_across=taps,
        stride_down=layer.stride[0],
        stride_across=stride,
        dilation_down=layer.dilation[0],
        dilation_across=layer.dilation[1],
        window_height=layer.reach[0] + 1,
        window_width=layer.reach[1] + 1,
        strip=strip,
        strips_across=across,
        strips=strips,
        task_strips=task_strips,
        sharing=sharing,
        inputs=columns.size,
        new_rows=layer.stride[0] if floats > _FROM_MEMORY else 0,
        zeros_at=zeros_at,
        waste_at=zeros_at + room,
        table_at=zeros_at + 2 * room,
    )
    return Job(
        _depthwise,
        plan,
        tasks=pieces(strips, task_strips),
        threads=threads,
        scratch=plan.table_at + WORD * (layer.window[0] * columns.size + WORDS),
        table=np.append(columns * layer.channels * 4, [0] * WORDS),
    )


class _Taps(NamedTuple):
    """The rectangle of a filter that a strip uses."""

    top: Word
    bottom: Word
    left: Word
    right: Word


@routine
def _depthwise(call: Call, task: int) -> int:
    p = _read(call.plan)
    zeros, table = call.scratch + p.zeros_at, call.scratch + p.table_at
    clear(zeros, p.waste_at - p.zeros_at)
    finite = _pack_filters(call.scratch, call.b, p.taps_down * p.taps_across, p.channels)
    first = task * p.task_strips
    line, across = divmod(first, p.strips_across)
    image, row = divmod(line, p.out_height)
    for _ in range(min(p.task_strips, p.strips - first)):
        if peek(call.flag, 0):
            break
        left = across * p.strip
        count = min(p.strip, p.out_width - left)
        top, column = row * p.stride_down - p.above, left * p.stride_across - p.beside
        taps = _Taps(0, p.taps_down, 0, p.taps_across)
        last = column + (count - 1) * p.stride_across
        room = min(top, column, p.height - top - p.window_height, p.width - last - p.window_width)
        if finite and room < 0:
            down = _inside(top, top, p.height, p.taps_down, p.dilation_down)
            along = _inside(column, last, p.width, p.taps_across, p.dilation_across)
            taps = _Taps(down.start, down.stop, along.start, along.stop)
        for i in range(taps.top, taps.bottom):
            source = top + i * p.dilation_down
            pixels = call.a + (image * p.height + source) * p.width * p.channels
            width = p.width if 0 <= source < p.height else 0
            entries = table + WORD * i * p.inputs
            _list_inputs(p, entries, call.plan + _COLUMNS_AT, pixels, width, column, zeros)
            if i >= taps.bottom - p.new_rows:
                _fetch(
                    pixels + column * p.channels + _AHEAD, p.strip * p.stride_across * p.channels
                )
        target = call.c + ((image * p.out_height + row) * p.out_width + left) * p.channels
        _filter_strip(p, call.scratch, taps, target, count, Finish(call.bias, call.relu))
        across += 1
        if across == p.strips_across:
            across, row = 0, row + 1
            if row == p.out_height:
                row, image = 0, image + 1
    return 0


@emitted
def _fetch(emit: Emitter, start: Int, floats: Int) -> None:
    for offset in emit.loop(floats, LINE):
        emit.prefetch(start, offset, level=2)


class _Range(NamedTuple):
    start: Word
    stop: Word


@emitted
def _inside(emit: Emitter, first: Int, last: Int, size: Int, taps: Int, dilation: Int) -> _Range:
    """The taps along one side that fall in the image, for windows from `first` to `last`."""
    before, room = (last < 0).pick(last * -1, 0), (first < size).pick(size - first, 0)
    start, stop = ((each + dilation - 1) // dilation for each in (before, room))
    return _Range(start, stop.at_most(taps))


@emitted
def _list_inputs(
    emit: Emitter, p: _Plan, table: Int, columns: Int, row: Int, width: Int, first: Int, zeros: Int
) -> None:
    """In bytes, so that they are ready to use. The table is written to a whole vector."""
    pixel = p.channels * 4
    row_start, outside = emit.words_of(row * 4), emit.words_of(zeros * 4)
    length, shift = emit.words_of(width * pixel), emit.words_of(first * pixel)
    for entry in emit.loop(p.inputs, WORDS):
        places = emit.words(columns, entry) + shift
        emit.set_words(table, entry, places.within(length).pick(row_start + places, outside))


@emitted
def _pack_filters(emit: Emitter, target: Int, w: Int, taps: Int, channels: Int) -> Int:
    """Put the taps of each vector of channels together. Returns 1 if all are finite."""
    poison = Sum(emit)
    for tap in emit.loop(taps):
        for start in emit.loop(channels, LANES):
            weights = emit.load(w + tap * channels, start.at_most(channels - LANES))
            emit.store(weights, target + tap * LANES, start * taps)
            poison.value = emit.poisoned(poison.value, weights)
    return emit.is_clean(poison.value)


@emitted
def _filter_strip(
    emit: Emitter, p: _Plan, scratch: Int, taps: _Taps, target: Int, count: Int, finish: Finish
) -> None:
    """Where channels end short of a whole vector, the last is moved back over the one before."""
    for strip in _STRIPS:
        with emit.when(p.strip.equals(strip)):
            waste = scratch + p.waste_at
            pixels = [(count >= i + 1).pick(target + i * p.channels, waste) for i in range(strip)]
            for start in emit.loop(p.channels, LANES):
                channel, sums = start.at_most(p.channels - LANES), [Sum(emit) for _ in pixels]
                for down in emit.loop(taps.bottom - taps.top):
                    row = taps.top + down
                    inputs = scratch + p.table_at + row * p.inputs * WORD
                    weights = scratch + (start * p.taps_down + row * LANES) * p.taps_across
                    _add_row(emit, p, taps, _Row(inputs, weights, channel), sums)
                finish_columns(emit, finish, [(sums, channel, None)])
                for pixel, total in zip(pixels, sums, strict=True):
                    emit.store(total.value, pixel, channel)


class _Row(NamedTuple):
    """What one row of the filters needs, for one vector of channels."""

    inputs: Int
    weights: Int
    channel: Int


def _add_row(emit: Emitter, p: _Plan, taps: _Taps, row: _Row, sums: list[Sum]) -> None:
    def add(first: Int, count: int, entry: Int, stride: int) -> None:
        """Each input is loaded once, and added to every sum that one of the taps takes it to."""
        weights = [emit.load(row.weights + first * LANES, j * LANES) for j in range(count)]
        inputs = row.inputs + entry * WORD
        for place in range((len(sums) - 1) * stride + count):
            uses = [(j, (place - j) // stride) for j in range(count) if (place - j) % stride == 0]
            if uses := [(j, pixel) for j, pixel in uses if 0 <= pixel < len(sums)]:
                vector = emit.load_listed(inputs, place, row.channel)
                for j, pixel in uses:
                    sums[pixel].add_product(vector, weights[j])

    count = (taps.left < taps.right).pick(taps.right - taps.left, 0)
    shared = count // _SHARED_TAPS * _SHARED_TAPS
    for stride in _SHARING:
        with emit.when(p.sharing.equals(stride)):
            for tap in emit.loop(shared, _SHARED_TAPS):
                add(taps.left + tap, _SHARED_TAPS, taps.left + tap, stride)
            for tap in emit.loop(count - shared):
                add(taps.left + shared + tap, 1, taps.left + shared + tap, stride)
    with emit.when(p.sharing.equals(0)):
        for tap in emit.loop(count):
            add(taps.left + tap, 1, (taps.left + tap) * len(sums), 1)
