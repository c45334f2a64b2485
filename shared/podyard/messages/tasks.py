"""What a job does."""

import re
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

from podyard.base import shapes
from podyard.base.errors import Code, PodyardError
from podyard.base.shapes import Shape
from podyard.base.units import YEAR_S
from podyard.hardware.plans import Convolution, Product
from podyard.hardware.specs import Dtype

BASE_IMAGE = "python:base"
OVERLAY_INPUT = "root"
"""A function's input of this name is copied over the top of its sandbox's file system."""
MAX_DIMENSIONS = 32
"""Of an operand. numpy broadcasts no more."""

Digest = Annotated[str, Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]
_Text = Annotated[str, Meta(max_length=255)]
_Entrypoint = Annotated[tuple[str, ...], Meta(max_length=64)]
_Size = Annotated[int, Meta(ge=0, le=2**31 - 1)]
# Not `tuple[_Size, _Size]`: in a union with a bounded int, that crashes msgspec 0.23.
_Pair = _Size | Annotated[tuple[_Size, ...], Meta(min_length=2, max_length=2)]

TO_NHWC, TO_HWIO, TO_NCHW = (0, 2, 3, 1), (2, 3, 1, 0), (0, 3, 1, 2)


class Strict(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Something that a user sends, in which an unknown field is a mistake."""


class Array(Strict, frozen=True):
    """An operand: its `values`, an uploaded `file`, or a `shape` to fill from a `seed`."""

    values: list[Any] | None = None
    file: Digest | None = None
    shape: Annotated[tuple[_Size, ...], Meta(max_length=MAX_DIMENSIONS)] | None = None
    seed: Annotated[int, Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        forms = (self.values is not None) + (self.file is not None) + (self.shape is not None)
        if forms != 1 or (self.shape is None) != (self.seed is None):
            raise ValueError("An array has `values`, or `file`, or both `shape` and `seed`")


class _Task(Strict, frozen=True, tag_field="kind"):
    endless: ClassVar[bool] = False
    """It runs until it is stopped. So its limit is renewed, and it pays a stretch at a time."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def on_each_host(self) -> bool:
        return False

    def arrays(self) -> dict[str, Array]:
        return {}


class Matmul(_Task, frozen=True, tag="matmul"):
    a: Array
    b: Array
    dtype: Dtype = "float32"
    """What the operands are rounded to. Sums and the result are float32."""

    def arrays(self) -> dict[str, Array]:
        return {"a": self.a, "b": self.b}

    def result_shape(self, operands: dict[str, Shape]) -> Shape:
        for name, shape in operands.items():
            if len(shape) > MAX_DIMENSIONS:
                raise PodyardError(
                    Code.BAD_SHAPE,
                    f"{name} has {len(shape)} dimensions, and may have up to {MAX_DIMENSIONS}.",
                )
        return shapes.matmul_shape(operands["a"], operands["b"])

    def work(self, operands: dict[str, Shape]) -> Product:
        """Its sizes, as the performance model takes them. A vector is one row or one column."""
        return Product.of(operands["a"], operands["b"], self.dtype)


class Conv2d(_Task, frozen=True, tag="conv2d"):
    x: Array
    w: Array
    stride: _Pair = 1
    padding: _Pair = 0
    layout: Literal["nhwc", "nchw"] = "nhwc"
    dilation: _Pair = 1
    groups: _Size = 1
    dtype: Dtype = "float32"

    def arrays(self) -> dict[str, Array]:
        return {"x": self.x, "w": self.w}

    def result_shape(self, operands: dict[str, Shape]) -> Shape:
        y = self.work(operands).result
        return y if self.layout == "nhwc" else tuple(y[axis] for axis in TO_NCHW)

    def work(self, operands: dict[str, Shape]) -> Convolution:
        x, w = operands["x"], operands["w"]
        if self.layout == "nchw" and len(x) == len(w) == 4:
            x, w = tuple(x[axis] for axis in TO_NHWC), tuple(w[axis] for axis in TO_HWIO)
        return Convolution(x, w, self.stride, self.padding, self.dilation, self.groups, self.dtype)


class Sleep(_Task, frozen=True, tag="sleep"):
    """Only occupies its instance."""

    seconds: Annotated[float, Meta(ge=0, le=YEAR_S)]


class GroupInstance(_Task, frozen=True, tag="instance"):
    """Holds one whole host for an instance group. Capacity asks for these; tenants cannot."""

    group: str
    hosts: tuple[str, ...]
    """The blocks or sub-blocks that the host may be in."""
    endless: ClassVar[bool] = True


class Input(Strict, frozen=True):
    """An uploaded `file`, an uploaded tar archive of a `folder`, or the outputs of a `job`."""

    file: Digest | None = None
    folder: Digest | None = None
    job: _Text | None = None

    def __post_init__(self) -> None:
        if sum(form is not None for form in (self.file, self.folder, self.job)) != 1:
            raise ValueError("An input has one of `file`, `folder` and `job`")


class Program(_Task, frozen=True, kw_only=True):
    """A tenant's own code, which runs only in a sandbox.

    A certificate has these fields in the order in which they stand, so none may be moved.
    """

    image: _Text = BASE_IMAGE
    """An image's name or digest, or the digest of an uploaded folder."""
    base: _Text | None = None
    """A container image, on top of which `image`, a folder, lies."""
    env: dict[str, str] = {}
    inputs: Annotated[dict[str, Input], Meta(max_length=64)] = {}
    volumes: Annotated[tuple[Annotated[str, Meta(max_length=1024)], ...], Meta(max_length=64)] = ()
    """Each is `NAME[:PATH][:ro]`."""
    secrets: Annotated[tuple[_Text, ...], Meta(max_length=64)] = ()
    resume: _Text | None = None
    """An ended job, from whose checkpoint this one starts."""
    has_door: ClassVar[bool] = False
    """It inherits a socket, named in PODYARD_DOOR_FD, on which its owner's streams arrive."""

    def __post_init__(self) -> None:
        for name in self.env:
            if not (name.isascii() and name.isidentifier()):
                raise ValueError(f"{name!r} cannot be the name of an environment variable")
        for name in self.inputs:
            if not re.fullmatch(r"\w[\w.-]{0,59}", name):
                raise ValueError(
                    f"{name!r} cannot be the name of an input. Use letters, digits, '.' and '-'"
                )
        if any("\0" in text for text in (*self.command(), *self.env.values())):
            raise ValueError("An argument or a variable cannot hold a NUL character")

    @property
    def has_an_entrypoint(self) -> bool:
        """One of its own, perhaps empty, in the place of its container image's."""
        raise NotImplementedError

    def command(self) -> tuple[str, ...]:
        raise NotImplementedError


class Command(Program, frozen=True, kw_only=True, tag="command"):
    argv: tuple[str, ...] = ()
    """Without one, a container image runs its own."""
    each_host: bool = False
    """One rank on every host of a gang. Otherwise it runs on the first alone."""
    stdin: Literal["pipe", "terminal"] | None = None
    """It starts only once its owner has opened a stream to that."""
    entrypoint: _Entrypoint | None = None
    """A command that is given `argv` as further arguments."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stdin and self.each_host:
            raise ValueError("A command on each host has no stdin. Use `podyard exec --rank`")

    @property
    def on_each_host(self) -> bool:
        return self.each_host

    @property
    def has_an_entrypoint(self) -> bool:
        return self.entrypoint is not None

    def command(self) -> tuple[str, ...]:
        return *(self.entrypoint or ()), *self.argv


class Function(Program, frozen=True, kw_only=True, tag="function"):
    """An instance of the Python API. It imports `name` from the input `source`, and takes calls."""

    module: str
    file: str
    name: str
    min_memory_mib: Annotated[int, Meta(ge=1, le=2**40)] | None = None
    """It gets this much if its share of the host would be less."""
    min_disk_mib: Annotated[int, Meta(ge=1, le=2**40)] | None = None
    """It fails at no charge if the yard's cap on a job's disk is lower."""
    regions: Annotated[tuple[_Text, ...], Meta(max_length=16)] = ()
    """It runs in a zone that has one of these names, or begins with one and a dash."""
    block_network: bool = False
    workdir: Annotated[str, Meta(max_length=1024, pattern=r"^/[^\x00]*\Z")] | None = None
    entrypoint: _Entrypoint | None = None
    """A command that is given the instance's own as further arguments, and must run it."""
    pickled: Digest | None = None
    """Its program sends it the function as a pickle with this digest, and it imports nothing."""
    has_door: ClassVar[bool] = True

    @property
    def has_an_entrypoint(self) -> bool:
        return self.entrypoint is not None

    def command(self) -> tuple[str, ...]:
        runner = "python", "-P", "-u", "-m", "podyard.sdk.runner", self.module, self.file, self.name
        return *(self.entrypoint or ()), *runner, *filter(None, [self.pickled])


Kernel = Matmul | Conv2d
Task = Matmul | Conv2d | Sleep | Command | Function
