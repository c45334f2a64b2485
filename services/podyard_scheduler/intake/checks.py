"""Everything that can be known to be wrong with a request before it costs anything."""

import math

from podyard.base import shapes
from podyard.base.errors import Code, PodyardError
from podyard.base.indexes import parse_indexes
from podyard.base.shapes import Shape
from podyard.base.units import MIB, format_size
from podyard.config.fleet import Fleet
from podyard.domain.roster import Roster
from podyard.hardware.catalogue import GPUS
from podyard.hardware.names import ANY, NONE, Ask, parse_gpus
from podyard.hardware.tpu import GENERATIONS
from podyard.messages.facts import File, Instance, Materials, Operands
from podyard.messages.requests import JobRequest
from podyard.messages.tasks import Array, Command, Conv2d, Function, Kernel, Matmul
from podyard_scheduler.intake.offers import Choices
from podyard_scheduler.storage.catalogue import Storage

_FLOAT = 4
_NPY_HEADER = 128
_BYTES_A_TAP = 24
_MAX_EMPTY_SPAN = 2**31 - 1
_MAX_NUMBERS = 2**63


def read_gpus(names: str | tuple[str, ...] | None, fleet: Fleet) -> tuple[Ask, ...]:
    if names is None:
        raise PodyardError(
            Code.BAD_REQUEST, "The field 'gpu' is missing. Name one, such as 'l4', or 'none'."
        )
    return parse_gpus(names, GPUS.keys() | fleet.gpus.keys())


def read_gpus_within(request: JobRequest, name: str, all_of: Ask, fleet: Fleet) -> tuple[Ask, ...]:
    """What a job asks of a booking or a group: by default, all that it has."""
    if request.gpu is None:
        generation = GENERATIONS.get(all_of.gpu)
        if generation and not all_of.shape:
            return read_gpus(generation.name(all_of.count), fleet)
        return (all_of,)
    asks = read_gpus(request.gpu, fleet)
    within = tuple(
        ask
        for ask in asks
        if ask.gpu in (all_of.gpu, ANY, NONE)
        and ask.count * ask.milli <= all_of.count * all_of.milli
    )
    if not within:
        raise PodyardError(Code.NEVER_FITS, f"{name} has {all_of}, which cannot give {asks[-1]}.")
    return within


def check_repeats(request: JobRequest) -> None:
    """Some jobs can run only once, or only while their owner is there."""
    if request.array is not None:
        parse_indexes(request.array)
    task, is_an_array = request.task, request.array is not None
    has_stdin = isinstance(task, Command) and task.stdin
    if has_stdin and (is_an_array or request.retries or request.preemptible):
        raise PodyardError(
            Code.BAD_REQUEST,
            "Stdin can be read only once, so a job that takes it cannot be an array, have "
            "retries or be preemptible. Give it a file with --input.",
        )
    if isinstance(task, Function) and is_an_array:
        raise PodyardError(Code.BAD_REQUEST, "An app's instance cannot be an array. Use `map`.")


def check_booked_size(choices: Choices, name: str, booked: Instance) -> None:
    """A booking has cores and memory in proportion to its devices."""
    if not any(
        offer.need.cpu_milli <= booked.cpu_milli and offer.need.memory_mib <= booked.memory_mib
        for offer in choices.offers
    ):
        raise PodyardError(
            Code.NEVER_FITS,
            f"{name} has {booked.cpu_milli / 1000:g} cores and "
            f"{format_size(booked.memory_mib * MIB)} on each host. Ask for no more than that.",
        )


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
    arrays = {**found, "The result": result}
    _check_spans(arrays)
    if isinstance(task, Matmul):
        _check_numbers(arrays)
    device_bytes = _FLOAT * sum(map(math.prod, [*found.values(), result]))
    real_bytes = device_bytes + (_copies(task, found, result) if isinstance(task, Conv2d) else 0)
    return files, Operands(found, result, device_bytes, real_bytes)


def check_result_size(operands: Operands, roster: Roster) -> None:
    size, most = _NPY_HEADER + _FLOAT * math.prod(operands.result), roster.limits.file_mib * MIB
    if size > most:
        raise PodyardError(
            Code.TOO_LARGE,
            f"The result, {shapes.spell(operands.result)}, would take {format_size(size)}, "
            f"and a file may have up to {format_size(most)}. Split the work.",
        )


def _check_spans(arrays: dict[str, Shape]) -> None:
    """An empty array takes no memory, so nothing else would bound its other sizes."""
    for name, shape in arrays.items():
        if 0 in shape and math.prod(filter(None, shape)) > _MAX_EMPTY_SPAN:
            raise PodyardError(
                Code.BAD_SHAPE,
                f"{name} is {shapes.spell(shape)}. An empty array's other sizes may multiply to "
                f"{_MAX_EMPTY_SPAN:,} at most.",
            )


def _check_numbers(arrays: dict[str, Shape]) -> None:
    """The sizes of a deep stack can multiply to more than the performance model's floats hold."""
    for name, shape in arrays.items():
        if math.prod(shape) > _MAX_NUMBERS:
            raise PodyardError(
                Code.TOO_LARGE,
                f"{name} is {shapes.spell(shape)}, which is more numbers than any memory holds.",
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
    """The bytes of the padded image, of the kernel's table of one filter's offsets and, in
    PyTorch's layout, of the result before it is turned."""
    x, (above, beside) = operands["x"], shapes.pair(task.padding)
    count, height, width, channels = x if task.layout == "nhwc" else (x[0], *x[2:], x[1])
    padded = count, height + 2 * above, width + 2 * beside, channels
    _check_spans({"The padded x": padded})
    copies: list[Shape] = [padded] if above or beside else []
    if task.layout == "nchw":
        copies.append(result)
    taps = math.prod(task.work(operands).w[:3]) if math.prod(result) else 0
    return _FLOAT * sum(map(math.prod, copies)) + _BYTES_A_TAP * taps


def check_sandbox_for(materials: Materials, roster: Roster) -> None:
    if materials.container and not roster.require_fleet().sandbox.enabled:
        raise PodyardError(
            Code.NO_SANDBOX,
            "A container image runs in a sandbox, and this yard has those turned off.",
        )
