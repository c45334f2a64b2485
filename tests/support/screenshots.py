"""Saves a picture of every page of the console, in both themes and at both widths.

    python tests/support/screenshots.py FOLDER

It starts a yard of its own, whose real cards are stand-ins, and needs what `make test-heavy` does.
"""

import argparse
import tempfile
import time
from itertools import product
from pathlib import Path

import stand_in_cards
from busy_lab import ORG, busy_lab
from chromium import chromium
from console_browser import load

_VISITORS = {"tenant": ("--org", ORG), "operator": ("--operator",)}
_WIDTHS_PX = (1280, 375)
_LOADS_PERCENT = (8, 35, 80, 97, 94, 98, 96, 22, 18, 91, 97, 95, 99, 93, 96, 25, 88, 97, 94, 98)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    (folder := parser.parse_args().folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        (driver := Path(name, "driver")).mkdir()
        with busy_lab(Path(name), stand_in_cards.build_driver(driver)) as lab:
            _work_the_cards(lab)
            with chromium() as browser:
                for visitor, theme, width in product(_VISITORS, ("light", "dark"), _WIDTHS_PX):
                    _save_every_page(browser, lab, visitor, theme, width, folder)


def _work_the_cards(lab):
    """Give the stand-ins something to report, as a training run would."""
    for step, percent in enumerate(_LOADS_PERCENT, 1):
        for number, card in enumerate(lab.cards):
            card.set(utilisation=percent - 2 * number, used_mib=min(14_000 * step, 62_000))
        time.sleep(2)


def _save_every_page(browser, lab, visitor, theme, width, folder):
    size = {"width": width, "height": 740}
    with browser.new_context(
        viewport=size, color_scheme=theme, ignore_https_errors=True
    ) as profile:
        profile.set_default_timeout(60_000)
        page = profile.new_page()
        page.goto(lab.yard.json("console", *_VISITORS[visitor])["url"])
        page.wait_for_selector("canvas")

        def save(name, full_page=True):
            path = folder / f"{visitor}-{name}-{theme}-{width}.png"
            page.screenshot(path=path, full_page=full_page)
            print(path)

        for name, (address, sign) in lab.pages(operator=visitor == "operator").items():
            load(page, address, sign)
            save(name)
            if name == "hosts":
                page.get_by_role("button", name="Drain basement/0/0").click()
                save("drain", full_page=False)
                page.keyboard.press("Escape")


if __name__ == "__main__":
    main()
