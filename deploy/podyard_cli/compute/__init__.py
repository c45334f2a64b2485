"""`podyard compute`: the words and flags of `gcloud compute`, as calls of the same REST API."""

from cyclopts import App

from podyard_cli.compute import groups, networks, reservations, templates
from podyard_cli.compute.collection import Collection, add_commands, field

app = App(name="compute")

_OPERATIONS = Collection(
    "operations",
    "operations",
    {
        "name": field("name"),
        "type": field("operationType"),
        "target": field("targetLink"),
        "user": field("user"),
        "at": field("endTime"),
    },
)
operations = App(name="operations", help="The receipts for changes.")
add_commands(operations, _OPERATIONS, deletable=False)

for part in (*networks.APPS, *templates.APPS, *groups.APPS, reservations.app, operations):
    app.command(part)
