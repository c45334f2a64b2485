"""`podyard bench kernels`: the numba core beside numpy, PyTorch and ONNX Runtime."""
