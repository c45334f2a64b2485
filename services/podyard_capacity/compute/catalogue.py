"""What a client looks up before it makes anything: its project, places, machines and images."""

from podyard.base.errors import Code, PodyardError
from podyard.config.fleet import Fleet
from podyard_capacity.compute.links import FROM_THE_START, last, numeric_id
from podyard_capacity.compute.schema import Document


def project(org: str) -> Document:
    return _provided("project", f"projects/{org}")


def zones(org: str, fleet: Fleet) -> list[Document]:
    regions = {block.zone: block.region for block in fleet.blocks}
    return [
        _provided("zone", f"projects/{org}/zones/{zone}")
        | {"status": "UP", "region": f"projects/{org}/regions/{region}"}
        for zone, region in regions.items()
    ]


def regions(org: str, fleet: Fleet) -> list[Document]:
    zones_of: dict[str, set[str]] = {}
    for block in fleet.blocks:
        zones_of.setdefault(block.region, set()).add(f"projects/{org}/zones/{block.zone}")
    return [
        _provided("region", f"projects/{org}/regions/{region}")
        | {"status": "UP", "zones": sorted(links)}
        for region, links in zones_of.items()
    ]


def machine_types(org: str, fleet: Fleet) -> list[Document]:
    """Those that the org's templates may name: a TPU host is in no group."""
    blocks = (block for block in fleet.blocks if block.open_to(org) and not block.topology)
    found = []
    for zone, name in dict.fromkeys((block.zone, block.machine) for block in blocks):
        machine = fleet.machines[name]
        document = _provided("machineType", f"projects/{org}/zones/{zone}/machineTypes/{name}")
        document |= {"zone": zone, "guestCpus": machine.cpus, "memoryMb": machine.memory_mib}
        if machine.gpu:
            cards = {"guestAcceleratorType": machine.gpu, "guestAcceleratorCount": machine.gpus}
            document["accelerators"] = [cards]
        found.append(document)
    return found


def image(folder: str, path: list[str]) -> Document:
    """A stand-in. An instance boots nothing, so every name in every project is an image."""
    match path:
        case [name]:
            family = {}
        case ["family", name]:
            family = {"family": name}
        case _:
            raise PodyardError(Code.NOT_FOUND, "An image is images/NAME or images/family/NAME.")
    description = "A stand-in: Podyard keeps the name of an image, and boots nothing."
    document = _provided("image", f"{folder}/{name}")
    return document | family | {"status": "READY", "description": description}


def _provided(kind: str, link: str) -> Document:
    return {
        "kind": f"compute#{kind}",
        "id": numeric_id(link),
        "name": last(link),
        "creationTimestamp": FROM_THE_START,
        "selfLink": link,
    }
