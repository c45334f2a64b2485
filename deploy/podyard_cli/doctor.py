"""`podyard doctor`."""

from podyard.home import Home
from podyard_cli import output
from podyard_cli.options import Json
from podyard_launcher.checks import examine

_COLOURS = {"ok": "green", "note": "yellow", "problem": "bold red"}


async def doctor(*, json: Json = False) -> int:
    """Check this machine and its yard, and say how to mend what is missing. It changes nothing.

    Example: `podyard doctor`
    """
    findings = [finding async for finding in examine(Home.locate())]
    ok = all(finding.status != "problem" for finding in findings)
    if json:
        output.print_json({"ok": ok, "checks": findings})
        return int(not ok)
    rows: list[list[output.Cell]] = []
    for each in findings:
        rows.append([each.check, output.text(each.status, _COLOURS[each.status]), each.found])
        if each.remedy:
            rows.append(["", "", output.text(each.remedy, "cyan")])
    output.show_table(["CHECK", "STATUS", "FOUND*"], rows)
    return int(not ok)
