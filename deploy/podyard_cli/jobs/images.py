"""`podyard push` and `images`."""

from typing import Annotated

from cyclopts import App, Parameter

import podyard
from podyard.base.units import format_size
from podyard_cli import output
from podyard_cli.jobs import job_views
from podyard_cli.options import Base, Json, Org

ImageName = Annotated[str, Parameter(name="NAME:TAG", help="Such as `train:v2`.")]

images = App(name="images")


async def push(
    source: Annotated[str, Parameter(name="SOURCE")],
    name: ImageName,
    /,
    *,
    base: Base = None,
    org: Org = None,
    json: Json = False,
) -> None:
    """Store a folder or a container image as an image of the org.

    A folder's jobs get the packages in its requirements.txt, or else in its pyproject.toml.
    Only its pusher or an admin may push over a tag.

    Example: `podyard push deploy/examples/train train:v2`

    Example: `podyard push docker://pytorch/pytorch:latest torch:2`

    Parameters
    ----------
    source
        A folder, less what .podyardignore or .gitignore lists. Or `docker://REFERENCE`,
        `docker-archive:FILE` or `oci-archive:FILE`.
    """
    async with podyard.connect(org) as yard:
        with output.bars() as progress:
            image = await yard.push(source, name, progress, base=base)
    if json:
        output.print_json(image)
    else:
        output.show(f"{image.name} is {image.digest} ({format_size(image.size)})")
        if origin := image.origin:
            output.show(f"from {origin.source}, which is {origin.digest}")


@images.default
async def list_images(*, org: Org = None, json: Json = False) -> None:
    """List the org's images.

    Example: `podyard images`
    """
    async with podyard.connect(org) as yard:
        found = await yard.images()
    if json:
        output.print_json(found)
        return
    rows = [
        (
            image.name,
            image.digest[:19],
            format_size(image.size),
            job_views.local_time(image.pushed_at),
            image.user,
            image.origin.source if image.origin else None,
        )
        for image in found
    ]
    output.show_table(["IMAGE", "DIGEST", "SIZE>", "PUSHED", "BY", "FROM"], rows)


@images.command
async def remove(name: ImageName, /, *, org: Org = None, json: Json = False) -> None:
    """Remove an image. Jobs that were submitted with it still run, and certificates still name it.

    Only its pusher or an admin may.

    Example: `podyard images remove train:v1`
    """
    async with podyard.connect(org) as yard:
        await yard.remove_image(name)
    output.print_json({"removed": name}) if json else output.tell(f"removed {name}")
