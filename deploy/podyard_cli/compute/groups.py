"""`podyard compute instance-groups managed` and `instances`."""

import asyncio
import time
from collections import Counter

from cyclopts import App

from podyard.base.errors import Code, PodyardError
from podyard.base.units import parse_duration
from podyard_cli import output
from podyard_cli.compute.collection import (
    ANYWHERE,
    Collection,
    Place,
    add_commands,
    field,
    location,
)
from podyard_cli.compute.session import (
    COMMON,
    Columns,
    Common,
    Description,
    Document,
    Filter,
    bad_flag,
    commas,
    constant,
    create,
    dig,
    given,
)
from podyard_cli.options import Whole

instance_groups = App(name="instance-groups", help="Groups of instances.")
managed = instance_groups.command(App(name="managed", help="Groups that the yard keeps at a size."))
instances = App(name="instances", help="The instances of the org's groups that have a host.")
APPS = instance_groups, instances

_resize_requests = managed.command(App(name="resize-requests", help="Refused; use `resize`."))

_POLL_S = 0.2


def _reason(instance: Document) -> str | None:
    errors = dig(instance, "lastAttempt.errors.errors")
    return errors[0]["message"] if errors else None


_GROUP_COLUMNS: Columns = {
    "name": field("name"),
    "location": location,
    "running>": field("currentActions.none"),
    "target>": field("targetSize"),
    "stable": field("status.isStable"),
    "template": field("instanceTemplate"),
    "workload policy": field("resourcePolicies.workloadPolicy"),
}
_MEMBER_COLUMNS: Columns = {
    "name": field("name"),
    "status": field("instanceStatus"),
    "action": field("currentAction"),
    "host": lambda each: each.get("host"),
    "job": field("job"),
    "reason*": _reason,
}
_INSTANCE_COLUMNS: Columns = {
    "name": field("name"),
    "zone": location,
    "machine type": field("machineType"),
    "status": field("status"),
    "host": lambda each: dig(each, "resourceStatus.physicalHostTopology.host"),
    "group": field("group"),
}
_GROUPS = Collection("instance-groups managed", "instanceGroupManagers", _GROUP_COLUMNS)
add_commands(managed, _GROUPS)
add_commands(instances, Collection("instances", "instances", _INSTANCE_COLUMNS), deletable=False)


@managed.command(name="create")
async def create_group(
    name: str,
    /,
    *,
    template: str,
    size: Whole,
    zone: str | None = None,
    region: str | None = None,
    zones: str | None = None,
    workload_policy: str | None = None,
    base_instance_name: str | None = None,
    target_distribution_shape: str | None = None,
    instance_selection_machine_types: str | None = None,
    description: Description = None,
    common: Common = COMMON,
) -> None:
    """Make a group. It returns at once; `wait-until --stable` waits for the instances.

    Example: `podyard compute instance-groups managed create train --template=quick --size=18
    --workload-policy=domain --zone=us-central1-a`

    Parameters
    ----------
    template
        A global template's name or id, or `projects/ORG/regions/REGION/instanceTemplates/NAME`.
    size
        How many instances to keep. Each is a whole host.
    zone
        Makes a zonal group.
    region
        Makes a regional group.
    zones
        Makes a regional group in just these zones, with commas between.
    workload_policy
        Its name in the group's region, or its link.
    base_instance_name
        Begins the instances' names. By default the group's name.
    target_distribution_shape
        How a regional group uses its zones: `even`, `any` or `any-single-zone`.
    instance_selection_machine_types
        Instance flexibility, which is refused.
    """
    chosen = commas(zones) or []
    region = region or (chosen[0].rpartition("-")[0] if chosen else None)
    if bool(zone) == bool(region):
        raise bad_flag("--zone", "Give either this, or --region or --zones.")
    selections = {"selection": {"machineTypes": commas(instance_selection_machine_types)}}
    body = {
        "name": name,
        "description": description,
        "instanceTemplate": template,
        "targetSize": size,
        "baseInstanceName": base_instance_name,
        "resourcePolicies": {"workloadPolicy": workload_policy},
        "distributionPolicy": {
            "zones": [{"zone": f"zones/{each}"} for each in chosen],
            "targetShape": constant(target_distribution_shape),
        },
        "instanceFlexibilityPolicy": {"instanceSelections": selections},
    }
    scope = f"zones/{zone}" if zone else f"regions/{region}"
    await create(common, f"{scope}/instanceGroupManagers", body)


@managed.command
async def resize(
    name: str, /, *, size: Whole, place: Place = ANYWHERE, common: Common = COMMON
) -> None:
    """Set a group's size. Instances with no job on them are the first to go.

    Example: `podyard compute instance-groups managed resize train --size=0`
    """
    async with common.session() as session:
        path = await _GROUPS.locate(session, name, place)
        await session.save("Resized", "POST", f"{path}/resize", size=size)


@managed.command
async def update(
    name: str,
    /,
    *,
    workload_policy: str | None = None,
    remove_workload_policy: bool = False,
    description: Description = None,
    place: Place = ANYWHERE,
    common: Common = COMMON,
) -> None:
    """Change a group's description or, while it has no instances, its workload policy.

    Example: `podyard compute instance-groups managed update train --workload-policy=domain`
    """
    if workload_policy and remove_workload_policy:
        raise bad_flag("--workload-policy", "It cannot go with --remove-workload-policy.")
    patch = given(description=description)
    if workload_policy or remove_workload_policy:
        patch["resourcePolicies"] = {"workloadPolicy": workload_policy}
    await _change(common, name, place, "PATCH", "", patch)


@managed.command
async def set_instance_template(
    name: str, /, *, template: str, place: Place = ANYWHERE, common: Common = COMMON
) -> None:
    """Set the template of the instances that a group makes from here on.

    Example: `podyard compute instance-groups managed set-instance-template train --template=next`
    """
    body = {"instanceTemplate": template}
    await _change(common, name, place, "POST", "/setInstanceTemplate", body)


@managed.command
async def delete_instances(
    name: str, /, *, instances: str, place: Place = ANYWHERE, common: Common = COMMON
) -> None:
    """Delete some of a group's instances, and lower its size by as many.

    Example: `podyard compute instance-groups managed delete-instances train --instances=train-x7k2`
    """
    await _change(common, name, place, "POST", "/deleteInstances", {"instances": commas(instances)})


@managed.command
async def recreate_instances(
    name: str, /, *, instances: str, place: Place = ANYWHERE, common: Common = COMMON
) -> None:
    """End some of a group's instances, and make them afresh under the same names.

    Example: `podyard compute instance-groups managed recreate-instances train --instances=a,b`
    """
    body = {"instances": commas(instances)}
    await _change(common, name, place, "POST", "/recreateInstances", body)


@_resize_requests.command(name="create")
async def create_resize_request(
    name: str,
    /,
    *,
    resize_request: str,
    resize_by: Whole,
    requested_run_duration: str | None = None,
    place: Place = ANYWHERE,
    common: Common = COMMON,
) -> None:
    """Ask for a resize request, which is refused with the reason.

    Example: `podyard compute instance-groups managed resize-requests create train
    --resize-request=more --resize-by=2`
    """
    body: Document = {"name": resize_request, "resizeBy": resize_by}
    if requested_run_duration:
        body["requestedRunDuration"] = {"seconds": parse_duration(requested_run_duration)}
    await _change(common, name, place, "POST", "/resizeRequests", body)


@managed.command
async def list_instances(
    name: str, /, *, wanted: Filter = None, place: Place = ANYWHERE, common: Common = COMMON
) -> None:
    """List a group's instances, each with its host and job, or with why it has none.

    Example: `podyard compute instance-groups managed list-instances train`
    """
    async with common.session() as session:
        path = await _GROUPS.locate(session, name, place)
        common.show(await session.list(f"{path}/listManagedInstances", wanted), _MEMBER_COLUMNS)


@managed.command
async def wait_until(
    name: str,
    /,
    *,
    stable: bool = False,
    timeout: str | None = None,
    place: Place = ANYWHERE,
    common: Common = COMMON,
) -> None:
    """Wait until a group has just the instances that it should, and all of them run.

    Example: `podyard compute instance-groups managed wait-until train --stable --timeout=60`

    Parameters
    ----------
    stable
        What to wait for. It is required.
    timeout
        Give up, with status 1, after this long: `5m`, or seconds. By default never.
    """
    if not stable:
        raise bad_flag("--stable", "It is required.")
    give_up = time.monotonic() + (parse_duration(timeout) if timeout else float("inf"))
    async with common.session() as session:
        path = await _GROUPS.locate(session, name, place)
        with output.waiting(f"Waiting for {name}.") as say:
            while not (group := await session.get(path))["status"]["isStable"]:
                progress = _progress(await session.list(f"{path}/listManagedInstances"))
                if time.monotonic() >= give_up:
                    raise PodyardError(
                        Code.UNAVAILABLE, f"{name} is not stable after {timeout}: {progress}"
                    )
                say(f"{name}: {progress}")
                await asyncio.sleep(_POLL_S)
    output.tell(f"{name} is stable, with a size of {group['targetSize']}.")
    common.show_done(group)


def _progress(members: list[Document]) -> str:
    actions = Counter(each["currentAction"].replace("NONE", "running").lower() for each in members)
    counts = ", ".join(f"{count} {action}" for action, count in sorted(actions.items()))
    return f"{counts or 'no instances'}. {next(filter(None, map(_reason, members)), '')}".rstrip()


async def _change(
    common: Common, name: str, place: Place, method: str, verb: str, body: Document
) -> None:
    async with common.session() as session:
        path = await _GROUPS.locate(session, name, place)
        await session.save("Updated", method, path + verb, body)
