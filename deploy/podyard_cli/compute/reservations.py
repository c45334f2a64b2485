"""`podyard compute reservations`, with their `blocks` and `sub-blocks`."""

from cyclopts import App

from podyard_cli.compute.collection import (
    ANYWHERE,
    Collection,
    Place,
    add_commands,
    field,
    location,
)
from podyard_cli.compute.session import COMMON, Columns, Common, Filter

app = App(name="reservations", help="The blocks that the operator has set aside for the org.")
_blocks = app.command(App(name="blocks", help="A reservation's blocks."))
_sub_blocks = app.command(App(name="sub-blocks", help="A block's NVLink domains, and their hosts."))

_RESERVATION_COLUMNS: Columns = {
    "name": field("name"),
    "owner": lambda each: each["selfLink"].split("/")[1],
    "zone": location,
    "machine type": field("specificReservation.instanceProperties.machineType"),
    "hosts>": field("specificReservation.count"),
    "in use>": field("specificReservation.inUseCount"),
    "health": field("resourceStatus.healthInfo.healthStatus"),
}
_USE: Columns = {"name": field("name"), "hosts>": field("count"), "in use>": field("inUseCount")}
_BLOCK_COLUMNS: Columns = _USE | {
    "sub-blocks>": field("reservationSubBlockCount"),
    "degraded>": field("healthInfo.degradedSubBlockCount"),
    "health": field("healthInfo.healthStatus"),
}
_SUB_BLOCK_COLUMNS: Columns = _USE | {
    "degraded>": field("healthInfo.degradedHostCount"),
    "health": field("healthInfo.healthStatus"),
}
_RESERVATIONS = Collection("reservations", "reservations", _RESERVATION_COLUMNS)
add_commands(app, _RESERVATIONS, deletable=False)


@_blocks.command(name="list")
async def list_blocks(
    reservation: str, /, *, wanted: Filter = None, place: Place = ANYWHERE, common: Common = COMMON
) -> None:
    """List a reservation's blocks, with their use and health.

    Example: `podyard compute reservations blocks list demo-a4x`
    """
    await _list(common, reservation, place, "reservationBlocks", wanted, _BLOCK_COLUMNS)


@_blocks.command(name="describe")
async def describe_block(
    reservation: str, /, *, block_name: str, place: Place = ANYWHERE, common: Common = COMMON
) -> None:
    """Print a block in full.

    Example: `podyard compute reservations blocks describe demo-a4x --block-name=usc-a4x`
    """
    await _describe(common, reservation, place, f"reservationBlocks/{block_name}")


@_sub_blocks.command(name="list")
async def list_sub_blocks(
    reservation: str,
    /,
    *,
    block_name: str,
    wanted: Filter = None,
    place: Place = ANYWHERE,
    common: Common = COMMON,
) -> None:
    """List a block's sub-blocks, with their use and health.

    Example: `podyard compute reservations sub-blocks list demo-a4x --block-name=usc-a4x`
    """
    inside = f"reservationBlocks/{block_name}/reservationSubBlocks"
    await _list(common, reservation, place, inside, wanted, _SUB_BLOCK_COLUMNS)


@_sub_blocks.command(name="describe")
async def describe_sub_block(
    reservation: str,
    /,
    *,
    block_name: str,
    sub_block_name: str,
    place: Place = ANYWHERE,
    common: Common = COMMON,
) -> None:
    """Print a sub-block in full. Its owner sees every host, the unhealthy ones too.

    Example: `podyard compute reservations sub-blocks describe demo-a4x --block-name=usc-a4x
    --sub-block-name=usc-a4x-subblock-0000`
    """
    inside = f"reservationBlocks/{block_name}/reservationSubBlocks/{sub_block_name}"
    await _describe(common, reservation, place, inside)


async def _list(
    common: Common, name: str, place: Place, inside: str, wanted: str | None, columns: Columns
) -> None:
    async with common.session() as session:
        path = await _RESERVATIONS.locate(session, name, place)
        common.show(await session.list(f"{path}/{inside}", wanted), columns)


async def _describe(common: Common, name: str, place: Place, inside: str) -> None:
    async with common.session() as session:
        path = await _RESERVATIONS.locate(session, name, place)
        common.show((await session.get(f"{path}/{inside}"))["resource"])
