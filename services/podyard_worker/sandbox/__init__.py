"""Where tenants' code runs."""

from podyard_worker.sandbox.factory import Made, Plan, Sandboxes
from podyard_worker.sandbox.shell import Caps, Sandbox, SandboxError

__all__ = ["Caps", "Made", "Plan", "Sandbox", "SandboxError", "Sandboxes"]
