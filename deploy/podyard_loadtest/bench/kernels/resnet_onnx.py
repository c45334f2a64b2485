"""The example's ResNet-18 as an ONNX graph, in ONNX Runtime with every optimisation."""

from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from podyard_loadtest.bench.kernels.fairness import ONNX_RUNTIME
from podyard_loadtest.bench.kernels.resnet import Array, Conv, ResNet18
from podyard_loadtest.bench.kernels.timing import Side

_OPSET, _IR_VERSION = 17, 8
"""Old ones, since by default `onnx` writes versions that a runtime may not read yet."""


def side(network: ResNet18, image: Array, threads: int) -> Side:
    x = np.ascontiguousarray(image.transpose(0, 3, 1, 2))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    model = _model(network, x.shape).SerializeToString()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    inputs = {"image": x}
    return Side(
        ONNX_RUNTIME, lambda: session.run(None, inputs), lambda outputs: outputs[0], ONNX_RUNTIME
    )


class _Graph:
    """Each method adds to it, and returns the name of the new value."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, values: Array) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values, name))
        return name

    def conv(self, conv: Conv, x: str) -> str:
        filters, bias = self.constant(conv.filters.transpose(3, 2, 0, 1)), self.constant(conv.bias)
        strides, pads = [conv.stride] * 2, [conv.padding] * 4
        return self.node("Conv", x, filters, bias, strides=strides, pads=pads)


def _model(network: ResNet18, image_shape: tuple[int, ...]) -> Any:
    graph = _Graph()
    x = graph.node("Relu", graph.conv(network.stem, "image"))
    x = graph.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in network.blocks:
        y = graph.conv(block.second, graph.node("Relu", graph.conv(block.first, x)))
        shortcut = graph.conv(block.downsample, x) if block.downsample else x
        x = graph.node("Relu", graph.node("Add", y, shortcut))
    features = graph.node("Flatten", graph.node("GlobalAveragePool", x))
    weights, bias = graph.constant(network.class_weights), graph.constant(network.class_bias)
    logits = graph.node("Gemm", features, weights, bias)

    logits_shape = image_shape[0], len(network.class_bias)
    whole = helper.make_graph(
        graph.nodes,
        "ResNet-18",
        inputs=[helper.make_tensor_value_info("image", TensorProto.FLOAT, image_shape)],
        outputs=[helper.make_tensor_value_info(logits, TensorProto.FLOAT, logits_shape)],
        initializer=graph.constants,
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(whole, opset_imports=opsets, ir_version=_IR_VERSION)
