"""A pytest plugin: the files that may run longest start first, so none is left to run alone."""

from collections import Counter

import pytest

_USUAL_S = 20


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    patience_s = Counter()
    for item in items:
        own = item.get_closest_marker("timeout")
        patience_s[item.path] += own.args[0] if own else _USUAL_S
    items.sort(key=lambda item: -patience_s[item.path])
