"""Everything that can be known to be wrong with a request before it costs anything."""

import math

from podyard import shapes
from podyard.errors import Code, PodyardError
from podyard.hardware.catalogue import GPUS
from podyard.hardware.names import Ask, parse_gpus
from podyard.messages.facts import File, Operands
from podyard.messages.requests import JobRequest
from podyard.messages.tasks import Array, Conv2d, Kernel
from podyard.roster import Roster
from podyard.shapes import Shape
from podyard.storage import Storage
from podyard.units import MIB, format_size

_FLOAT = 4
_NPY_HEADER = 128


def read_asks(request: JobRequest, roster: Roster) -> tuple[Ask, ...]:
    for kind, name in (("booking", request.booking), ("group", request.group)):
        if name is not None:
            raise PodyardError(Code.NOT_FOUND, f"There is no {kind} {name!r}.")
    if request.gpu is None:
        raise PodyardError(
            Code.BAD_REQUEST, "The field 'gpu' is missing. Name one, such as 'l4', or 'none'."
        )
    return parse_gpus(request.gpu, GPUS.keys() | roster.require_fleet().gpus.keys())


def read_operands(
    task: Kernel, org: str, storage: Storage, roster: Roster
) -> tuple[dict[str, File], Operands]:
    """The uploaded files that a kernel reads, and the shapes and sizes of its arrays."""
    files, found = {}, {}
    for name, array in task.arrays().items():
        try:
            found[name], file = _shape(array, org, storage)
        except PodyardError as error:
            raise error.at(f"task.{name}") from None
        if file:
            files[name] = file
    result = task.result_shape(found)
    device_bytes = _FLOAT * sum(map(math.prod, [*found.values(), result]))
    real_bytes = device_bytes + (_copies(task, found, result) if isinstance(task, Conv2d) else 0)
    return files, Operands(found, result, device_bytes, real_bytes)


def check_real_size(operands: Operands, roster: Roster) -> None:
    """The simulated device may have room that the real machine beneath it has not."""
    known = [worker.memory_bytes for worker in roster.workers.values() if worker.memory_bytes]
    if known and operands.real_bytes > min(known):
        raise PodyardError(
            Code.OUT_OF_MEMORY,
            f"This job needs {format_size(operands.real_bytes)} of real memory, and this yard's "
            f"workers give a job up to {format_size(min(known))}. Split the work.",
        )
    size, most = _NPY_HEADER + _FLOAT * math.prod(operands.result), roster.limits.file_mib * MIB
    if size > most:
        raise PodyardError(
            Code.TOO_LARGE,
            f"The result, {shapes.spell(operands.result)}, would take {format_size(size)}, "
            f"and a file may have up to {format_size(most)}. Split the work.",
        )


def _shape(array: Array, org: str, storage: Storage) -> tuple[Shape, File | None]:
    if array.shape is not None:
        return array.shape, None
    if array.file is None:
        return shapes.nested_shape(array.values), None
    stored = storage.require_upload(org, array.file)
    if stored.shape is None:
        raise PodyardError(Code.BAD_ARRAY, stored.flaw or "This is not an array.")
    return stored.shape, stored.file


def _copies(task: Conv2d, operands: dict[str, Shape], result: Shape) -> int:
    """The bytes of the padded image and, in PyTorch's layout, of the result before it is turned."""
    x, (above, beside) = operands["x"], shapes.pair(task.padding)
    count, height, width, channels = x if task.layout == "nhwc" else (x[0], *x[2:], x[1])
    padded = (
        count * (height + 2 * above) * (width + 2 * beside) * channels if above or beside else 0
    )
    return _FLOAT * (padded + (math.prod(result) if task.layout == "nchw" else 0))
