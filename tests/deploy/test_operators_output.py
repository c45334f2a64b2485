import subprocess
import sys

WARNS_MEANWHILE = """
import asyncio, structlog
from podyard.base.home import Home
from podyard_launcher.admin import operate

async def main():
    async with operate(Home.locate()):
        structlog.get_logger().warning("waiting for the bus")

asyncio.run(main())
"""


def test_a_warning_during_an_operators_command_stays_out_of_its_json(yard):
    command = sys.executable, "-c", WARNS_MEANWHILE
    done = subprocess.run(command, env=yard.env, capture_output=True, text=True, check=True)
    assert (done.stdout, "waiting for the bus" in done.stderr) == ("", True)
