"""A pytest plugin. The files that may run longest start first, so none is left to end alone."""

from collections import Counter

import pytest


def _weight(item):
    """A test that is known to be long says so by asking for a timeout of its own."""
    if timeout := item.get_closest_marker("timeout"):
        return timeout.args[0]
    if "own_yard" in item.fixturenames or item.get_closest_marker("heavy"):
        return 60
    return 10 if "yard" in item.fixturenames else 1


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    weights = Counter()
    for item in items:
        weights[item.path] += _weight(item)
    items.sort(key=lambda item: (-weights[item.path], item.path))
