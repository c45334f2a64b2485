"""bf16, which numpy lacks."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from podyard.hardware.specs import Dtype


def numpy_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Also takes `bf16`: the top half of a float32, rounded to nearest with ties to even."""
    if isinstance(dtype, str) and dtype in ("bf16", "bfloat16"):
        import ml_dtypes

        dtype = ml_dtypes.bfloat16
    return np.dtype(dtype)


def is_bf16(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "V" and dtype.name == "bfloat16"


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or is_bf16(dtype)


def rate(*dtypes: np.dtype[Any]) -> Dtype:
    """Which of a device's peak rates a product of these runs at."""
    return "bf16" if all(is_bf16(each) or each == np.float16 for each in dtypes) else "float32"
