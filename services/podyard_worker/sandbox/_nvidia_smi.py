"""A job's `nvidia-smi`. It runs inside the sandbox, with only the standard library."""

import argparse
import os
import sys
import uuid
from typing import NoReturn

_NOTICE = "These GPUs are simulated by Podyard on the host's CPU. CUDA programs do not run on them."
_UNITS = {"memory": "MiB", "utilization": "%", "power": "W"}
_ALIASES = {"gpu_name": "name", "gpu_uuid": "uuid", "gpu_bus_id": "pci.bus_id"}
_UNKNOWABLE = (
    *("driver_version", "vbios_version", "serial", "compute_cap", "pstate", "fan.speed"),
    *("temperature.gpu", "temperature.memory", "power.draw", "power.limit"),
)
_NO_DEVICES = 6


def gpus() -> list[dict[str, str]]:
    env = os.environ
    numbers = env.get("PODYARD_NVIDIA_DEVICES", "").split(",")
    host = env.get("PODYARD_HOST", "")
    memory_mib = str(int(env.get("PODYARD_GPU_MEMORY", "0")) // 2**20)
    return [
        {
            "index": str(index),
            "name": f"{env.get('PODYARD_GPU_MODEL')} (simulated)",
            "uuid": f"GPU-{uuid.uuid5(uuid.NAMESPACE_URL, f'podyard:{host}/{number}')}",
            "pci.bus_id": f"00000000:{int(number) + 1:02X}:00.0",
            "count": str(len(numbers)),
            "memory.total": memory_mib,
            "memory.free": memory_mib,
            **dict.fromkeys(("memory.used", "utilization.gpu", "utilization.memory"), "0"),
            **dict.fromkeys(_UNKNOWABLE, "[N/A]"),
        }
        for index, number in enumerate(filter(None, numbers))
    ]


def table(chosen: list[dict[str, str]]) -> list[str]:
    rows = [("GPU", "Name", "Bus-Id", "Memory-Usage")]
    rows += [
        (gpu["index"], gpu["name"], gpu["pci.bus_id"], f"0MiB / {gpu['memory.total']}MiB")
        for gpu in chosen
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = f"+-{'-+-'.join('-' * width for width in widths)}-+"
    head, *body = (f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
    return [_NOTICE, rule, head, rule, *body, rule]


def query(chosen: list[dict[str, str]], asked: str, style: str) -> list[str]:
    options = {option.strip() for option in style.split(",")}
    if "csv" not in options or options - {"csv", "noheader", "nounits"}:
        refuse("--query-gpu needs --format=csv, which may be followed by ,noheader and ,nounits.")
    names = [_ALIASES.get(name.strip(), name.strip()) for name in asked.split(",")]
    for name in names:
        if name not in chosen[0]:
            refuse(f'Field "{name}" is not a valid field to query. Use {", ".join(chosen[0])}.')
    units = {name: _UNITS.get(name.partition(".")[0]) for name in names}

    def cell(name: str, value: str) -> str:
        with_unit = units[name] and value.isdigit() and "nounits" not in options
        return f"{value} {units[name]}" if with_unit else value

    header = ", ".join(f"{name} [{units[name]}]" if units[name] else name for name in names)
    rows = [", ".join(cell(name, gpu[name]) for name in names) for gpu in chosen]
    return rows if "noheader" in options else [header, *rows]


def refuse(message: str, status: int = 2) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser("nvidia-smi", description=_NOTICE, allow_abbrev=False)
    parser.add_argument("-L", "--list-gpus", action="store_true", help="one line for each GPU")
    parser.add_argument("-i", "--id", help="only the GPUs with these indexes or UUIDs")
    parser.add_argument("--query-gpu", metavar="FIELDS", help="such as name,memory.total")
    parser.add_argument("--format", default="", help="csv[,noheader][,nounits]")
    asked = parser.parse_args()
    ids = set(asked.id.split(",")) if asked.id else None
    chosen = [gpu for gpu in gpus() if ids is None or ids & {gpu["index"], gpu["uuid"]}]
    if not chosen:
        refuse("No devices were found", _NO_DEVICES)
    if asked.query_gpu:
        lines = query(chosen, asked.query_gpu, asked.format)
    elif asked.list_gpus:
        lines = [f"GPU {gpu['index']}: {gpu['name']} (UUID: {gpu['uuid']})" for gpu in chosen]
    else:
        lines = table(chosen)
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
