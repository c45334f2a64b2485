"""Google's own gcloud, aimed at a yard from a network namespace that holds nothing else."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import psutil

_FROM_MAKE = Path(__file__).parents[2] / ".venv" / "gcloud" / "bin"
PROGRAM = shutil.which("gcloud", path=_FROM_MAKE) or shutil.which("gcloud")

# Left to itself, it would look for a metadata server, for updates and for Google's statistics.
_KEEP_TO_ITSELF = {
    "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
    "NO_GCE_CHECK": "true",
    "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
    "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
    "CLOUDSDK_SURVEY_DISABLE_PROMPTS": "true",
    "CLOUDSDK_CORE_DISABLE_PROMPTS": "1",
}


class Gcloud:
    def __init__(self, yard):
        issued = yard.json("token")
        (token := yard.folder / "token").write_text(issued["token"])
        (config := yard.folder / "gcloud").mkdir()
        self._env = _KEEP_TO_ITSELF | {
            "PATH": os.environ["PATH"],
            "HOME": str(config),
            "CLOUDSDK_CONFIG": str(config),
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"{issued['http_url']}/compute/v1/",
            "CLOUDSDK_AUTH_ACCESS_TOKEN_FILE": str(token),
            "CLOUDSDK_CORE_PROJECT": "demo",
        }

    def run(self, command, status=0):
        """What follows `gcloud compute`, in a shell's words."""
        assert _interfaces_that_are_up() == ["lo"], "gcloud must have no way out"
        words = [PROGRAM, "compute", *shlex.split(command)]
        done = subprocess.run(words, env=self._env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, command):
        return json.loads(self.run(f"{command} --format=json").stdout)

    def names(self, command):
        return sorted(each["name"] for each in self.json(command))

    def refusal(self, command):
        return self.run(command, status=1).stderr


def _interfaces_that_are_up():
    return [name for name, interface in psutil.net_if_stats().items() if interface.isup]
