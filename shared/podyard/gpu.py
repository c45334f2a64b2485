"""The type of `gpu=`, and Modal's deprecated classes, which warn with the string to use instead."""

import warnings

from podyard.exception import DeprecationError

__all__ = ["A10G", "A100", "GPU_T", "H100", "L4", "L40S", "T4", "Any"]


class _GPUConfig:
    def __init__(self, gpu_type: str, count: int) -> None:
        self.gpu_type, self.count = gpu_type, count
        warnings.warn(
            f'`gpu={type(self).__name__}(...)` is deprecated. Use `gpu="{self}"` instead.',
            DeprecationError,
            stacklevel=3,
        )

    def __str__(self) -> str:
        return self.gpu_type if self.count == 1 else f"{self.gpu_type}:{self.count}"

    def __repr__(self) -> str:
        return f"GPU({self.gpu_type}, count={self.count})"


class T4(_GPUConfig):
    def __init__(self, count: int = 1) -> None:
        super().__init__("T4", count)


class L4(_GPUConfig):
    def __init__(self, count: int = 1) -> None:
        super().__init__("L4", count)


class A10G(_GPUConfig):
    def __init__(self, *, count: int = 1) -> None:
        super().__init__("A10G", count)


class L40S(_GPUConfig):
    def __init__(self, *, count: int = 1) -> None:
        super().__init__("L40S", count)


class A100(_GPUConfig):
    def __init__(self, *, count: int = 1, size: str | None = None) -> None:
        if size and size not in ("40GB", "80GB"):
            raise ValueError(f"size={size!r} is invalid. An A100 has '40GB' or '80GB'.")
        super().__init__(f"A100-{size or '40GB'}", count)


class H100(_GPUConfig):
    def __init__(self, *, count: int = 1) -> None:
        super().__init__("H100", count)


class Any(_GPUConfig):
    def __init__(self, *, count: int = 1) -> None:
        super().__init__("ANY", count)


GPU_T = str | _GPUConfig | list[str] | list[str | _GPUConfig] | None
