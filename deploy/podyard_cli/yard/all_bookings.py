"""`podyard admin bookings`: the operator's view of every org's bookings."""

from collections.abc import AsyncIterator

from podyard.base.home import Home
from podyard.messages import api
from podyard.messages.scheduling import Booking, ListBookings
from podyard_cli import output
from podyard_cli.jobs.bookings import show_bookings
from podyard_cli.options import Json
from podyard_launcher.admin import Operator, operate


async def bookings(*, json: Json = False) -> None:
    """List every org's bookings, newest first.

    Example: `podyard admin bookings`
    """
    async with operate(Home.locate()) as operator:
        found = [booking async for booking in every_booking(operator)]
    if json:
        output.print_json(found)
    elif found:
        show_bookings(found, with_orgs=True)
    else:
        output.tell("No bookings yet.")


async def every_booking(operator: Operator) -> AsyncIterator[Booking]:
    asked = ListBookings(500)
    while True:
        page = await operator.bus.ask(api.ALL_BOOKINGS, asked)
        for booking in page.bookings:
            yield booking
        if page.next is None:
            return
        asked = ListBookings(500, page.next)
