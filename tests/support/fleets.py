"""Small fleet files, and times as seconds since a virtual yard began."""

from virtual_yard import START

MINUTE, HOUR, DAY = 60, 3600, 86400

_PRICES = """
timezone = "Australia/Sydney"
[prices]
none = { hourly = "0.10" }
l4 = { hourly = "4.00" }
h100 = { hourly = "10.00", billed_by = "minute" }
gb300 = { hourly = "20.00" }
v3 = { hourly = "1.00" }
v5e = { hourly = "2.00" }
v5p = { hourly = "7.00" }
"""


def block(machine="p5.48xlarge", name="lab", zone="lab-a", **settings):
    lines = [f"{key} = {value!r}".replace("True", "true") for key, value in settings.items()]
    return "\n".join(["[[blocks]]", f"{name = }", f"{zone = }", f"{machine = }", *lines, ""])


def fleet(*blocks):
    return _PRICES + "".join(blocks)


def since_start(moment):
    return moment and round(moment.timestamp() - START)
