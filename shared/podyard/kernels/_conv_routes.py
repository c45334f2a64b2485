"""Which path suits a layer."""

import math
from collections.abc import Callable
from typing import NamedTuple

from podyard.kernels import _depthwise, _depthwise_narrow, _direct, _planar_plan, _winograd
from podyard.kernels._job import Job
from podyard.kernels._planar import planar
from podyard.kernels._problems import Layer, Product
from podyard.kernels._product_routes import choose
from podyard.kernels._threads import thread_limit
from podyard.kernels._weights import Form, panel_form


class LayerRoute(NamedTuple):
    job: Job
    form: Form | None = None
    """How the job wants the weights, if not as they are."""


def route(layer: Layer, is_packed: bool, winograd: bool, threads: int | None) -> LayerRoute:
    layer, threads = layer.in_long_rows(), thread_limit(threads)
    if winograd and _winograd.suits(layer):
        return LayerRoute(*_winograd.winograd(layer, threads, is_packed))
    n, k = layer.group_filters, math.prod(layer.window) * layer.group_channels
    if layer.is_pointwise:
        product = Product(layer.pixels, n, k, a_stride=k, a_turned=0, b_stride=n, b_turned=0)
        chosen = choose(layer.shape, product, [], is_packed, threads)
        assert chosen.job and not chosen.flipped, "Only transposed operands are flipped."
        return LayerRoute(chosen.job, chosen.form)
    others: list[tuple[float, Callable[[Layer, int], Job]]] = [(_planar_plan.cost(layer), planar)]
    if layer.is_depthwise:
        others.append((_depthwise_narrow.cost(layer), _depthwise_narrow.depthwise_narrow))
    if _depthwise.suits(layer):
        others.append((_depthwise.cost(layer), _depthwise.depthwise))
    cost, path = min(others, key=lambda each: each[0])
    if cost < _direct.cost(layer):
        return LayerRoute(path(layer, threads))
    form = panel_form(k, n, layer.groups) if is_packed else None
    return LayerRoute(_direct.direct(layer, threads, form), form)
