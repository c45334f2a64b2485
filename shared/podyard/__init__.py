"""Podyard: an accelerator cloud that you run yourself, on simulated GPUs and TPUs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from podyard.client import Client, connect
    from podyard.errors import PodyardError

__version__ = "0.1.0"
__all__ = ["Client", "PodyardError", "connect"]

# Loaded on first use, so that verifying a certificate does not pay for importing the bus.
_HOMES = {"Client": "client", "PodyardError": "errors", "connect": "client"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'podyard' has no attribute {name!r}")
    return getattr(import_module(f"podyard.{_HOMES[name]}"), name)
