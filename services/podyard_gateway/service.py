"""The gateway's process."""

from collections.abc import Callable
from functools import partial

import anyio

from podyard.base.home import Home
from podyard.bus.files import Files
from podyard.bus.vault import Vault
from podyard.messages import api, folders, metrics, programs, volumes, work
from podyard.runtime.leader import Leader
from podyard.runtime.service import Service
from podyard.runtime.view import View
from podyard_gateway.core import Gateway
from podyard_gateway.files.downloads import Downloads
from podyard_gateway.files.live_outputs import list_outputs, read_output
from podyard_gateway.files.metrics import get_metrics
from podyard_gateway.files.uploads import Uploads
from podyard_gateway.http.authentication import Authenticator, identify
from podyard_gateway.http.certificate import Https
from podyard_gateway.http.web import build_app, serve_http, serve_https
from podyard_gateway.reruns import Reruns
from podyard_gateway.streams import open_stream
from podyard_gateway.variables import Unsealing
from podyard_gateway.volumes.access import VolumeAccess


async def serve(home: Home, https: Callable[[], Https | None]) -> None:
    """`https` is called once the bus is there, and so the yard's address is known."""
    duties, always = partial(_open, home), partial(_serve_the_web, home, https)
    await Service(home, "gateway", Gateway, duties=duties, always=always).run()


async def _serve_the_web(
    home: Home, find_https: Callable[[], Https | None], view: View[Gateway]
) -> None:
    authenticator = Authenticator(view, home)
    async with anyio.create_task_group() as tasks:
        if https := find_https():
            tasks.start_soon(serve_https, build_app(view, authenticator, public=True), https)
        await serve_http(build_app(view, authenticator, public=False), home.address().http_url)


async def _open(home: Home, leader: Leader[Gateway]) -> None:
    await leader.answer(api.WHOAMI, partial(identify, home.address().console_url))
    files = Files(leader.bus, leader.clock.now)
    uploads, downloads = Uploads(leader.bus, files), Downloads(leader.bus, files)
    leader.tasks.start_soon(uploads.drop_abandoned)
    unsealing = Unsealing(leader.bus, files, await Vault.of(leader.bus, home).sealer())
    access = VolumeAccess(leader.bus, home, leader.core.state.roster)
    await leader.answer(api.RERUN, Reruns(leader.bus, files, unsealing).rerun)
    await leader.answer(folders.LIST_OUTPUTS, partial(list_outputs, leader.bus))
    await leader.answer(folders.READ_OUTPUT, partial(read_output, leader.bus))
    await leader.answer(volumes.LIST_PATH, access.list)
    await leader.answer(volumes.READ_PATH, access.read)
    await leader.answer(volumes.COMPARE, access.compare)
    await leader.answer(volumes.PUT, access.put)
    await leader.answer(volumes.REMOVE_PATH, access.remove)
    await leader.answer(work.LIST_CHECKPOINT, access.list_checkpoint)
    await leader.answer(work.READ_CHECKPOINT, access.read_checkpoint)
    await leader.answer(work.GET_VARIABLES, unsealing.for_a_worker)
    await leader.answer(programs.OPEN_STREAM, partial(open_stream, leader.bus))
    await leader.answer(api.PUT_FILE, uploads.put)
    await leader.answer(api.GET_FILE, downloads.get_file)
    await leader.answer(api.GET_LOG, downloads.get_log)
    await leader.answer(metrics.GET, partial(get_metrics, leader.bus, files))
    await leader.answer(work.PUT_OUTPUT, uploads.put_output)
    await leader.answer(work.GET_INPUT, downloads.get_input)
    await leader.answer(work.GET_PEER_LOG, downloads.get_peer_log)
