"""The machine's own Chromium, headless and kept off the network."""

import os
import shutil
from contextlib import contextmanager

_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


@contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert path, "There is no chromium on PATH. Install it, or set CHROMIUM to Chrome's path."
    expect.set_options(timeout=60_000)  # The patience is for a hang, not a measure of speed.
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=path, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()
