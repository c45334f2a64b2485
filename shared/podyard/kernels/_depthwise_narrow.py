"""Depthwise convolution where rows are too short for a strip, or channels too few for a vector.

A strip here is any pixels that follow one another in the result, through rows and images alike. So
they share no inputs, and a table lists the address of each pixel's input for each tap.
"""

import math
from typing import NamedTuple

from podyard.kernels._atomics import peek, poke
from podyard.kernels._blocks import pieces, round_up, worth
from podyard.kernels._compile import emitted, reader, routine
from podyard.kernels._finish import Finish, finish_columns
from podyard.kernels._ir import WORD, WORDS, Emitter, Int, Sum, Word
from podyard.kernels._job import Job
from podyard.kernels._moves import clear
from podyard.kernels._problems import Layer
from podyard.kernels._target import LANES, LINE
from podyard.kernels._threads import Call
from podyard.kernels._tile import Matrix

_STRIP = 8
_WINDOWS = 3 * _STRIP * WORD
"""A strip's windows are listed as their top rows, their left columns and their addresses."""
_LISTING_COST = 1
"""Listing an input takes about as long as this many multiply-adds of a vector."""


class _Plan(NamedTuple):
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
    pixels: Word
    task_pixels: Word
    table_at: Word


_read = reader(_Plan)


def cost(layer: Layer) -> float:
    """In multiply-adds of a vector."""
    taps, vectors = math.prod(layer.window), pieces(layer.channels, LANES)
    return round_up(layer.pixels, _STRIP) * (
        (1.8 * taps + 2) * vectors + _LISTING_COST * (taps + 12)
    )


def depthwise_narrow(layer: Layer, threads: int) -> Job:
    threads = worth(threads, 8 * layer.multiply_adds)
    plan = _Plan(
        height=layer.height,
        width=layer.width,
        channels=layer.channels,
        out_height=layer.out_height,
        out_width=layer.out_width,
        above=layer.padding[0],
        beside=layer.padding[1],
        taps_down=layer.window[0],
        taps_across=layer.window[1],
        stride_down=layer.stride[0],
        stride_across=layer.stride[1],
        dilation_down=layer.dilation[0],
        dilation_across=layer.dilation[1],
        pixels=layer.pixels,
        task_pixels=round_up(pieces(layer.pixels, 4 * threads), _STRIP),
        table_at=_WINDOWS + round_up(layer.channels, LINE),
    )
    tasks = pieces(layer.pixels, plan.task_pixels)
    scratch = plan.table_at + WORD * _STRIP * math.prod(layer.window)
    return Job(_depthwise_narrow, plan, tasks=tasks, threads=threads, scratch=scratch)


@routine
def _depthwise_narrow(call: Call, task: int) -> int:
    p = _read(call.plan)
    windows, zeros, table = call.scratch, call.scratch + _WINDOWS, call.scratch + p.table_at
    clear(zeros, p.channels)
    start = task * p.task_pixels
    stop = min(start + p.task_pixels, p.pixels)
    line, column = divmod(start, p.out_width)
    image, row = divmod(line, p.out_height)
    for first in range(start, stop, _STRIP):
        if peek(call.flag, 0):
            break
        count = min(_STRIP, stop - first)
        for place in range(_STRIP):  # Places past the last pixel repeat it.
            top, left = row * p.stride_down - p.above, column * p.stride_across - p.beside
            corner = call.a + ((image * p.height + top) * p.width + left) * p.channels
            poke(windows, place, top)
            poke(windows, _STRIP + place, left)
            poke(windows, 2 * _STRIP + place, 4 * corner)
            if first + place + 1 < stop:
                column += 1
                if column == p.out_width:
                    column, row = 0, row + 1
                    if row == p.out_height:
                        row, image = 0, image + 1
        _list_inputs(p, table, windows, zeros)
        target = Matrix(call.c + first * p.channels, p.channels)
        taps, finish = p.taps_down * p.taps_across, Finish(call.bias, call.relu)
        _filter_pixels(table, call.b, taps, target, count, finish)
    return 0


@emitted
def _list_inputs(emit: Emitter, p: _Plan, table: Int, windows: Int, zeros: Int) -> None:
    """In bytes, tap by tap, with `zeros` for the padding."""
    height, width, outside = map(emit.words_of, (p.height, p.width, zeros * 4))
    for i in emit.loop(p.taps_down):
        for j in emit.loop(p.taps_across):
            down, across = i * p.dilation_down, j * p.dilation_across
            further = emit.words_of((down * p.width + across) * p.channels * 4)
            for place in range(0, _STRIP, WORDS):
                top, left, corner = (emit.words(windows, n * _STRIP + place) for n in range(3))
                row, column = top + emit.words_of(down), left + emit.words_of(across)
                inputs = (row.within(height) & column.within(width)).pick(corner + further, outside)
                emit.set_words(table, (i * p.taps_across + j) * _STRIP + place, inputs)


@emitted
def _filter_pixels(
    emit: Emitter, table: Int, w: Int, taps: Int, y: Matrix, count: Int, finish: Finish
) -> None:
    pixels = [y.at + (count - 1).at_most(i) * y.stride for i in range(_STRIP)]
    for channel, mask in emit.overlapping_vectors(y.stride):
        sums = [Sum(emit) for _ in pixels]
        for tap in emit.loop(taps):
            weights, inputs = (
                emit.load(w + channel, tap * y.stride, mask),
                table + tap * WORD * _STRIP,
            )
            for place, total in enumerate(sums):
                total.add_product(emit.load_listed(inputs, place, channel, mask), weights)
        finish_columns(emit, finish, [(sums, channel, mask)])
        for pixel, total in zip(pixels, sums, strict=True):
            emit.store(total.value, pixel, channel, mask)
