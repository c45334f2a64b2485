import signal
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

import stand_in_cards
from podyard.runtime.collector import collect_seldom, paused_for_loading
from real_yard import RealYard

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would every command that a test sends it to.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Likewise a hang-up under nohup. A handler that does nothing is not inherited.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

# Rewriting the tests' assertions is a third of collecting them, so pytest is to keep the result.
sys.dont_write_bytecode = False


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with paused_for_loading():
        collected = yield
    collect_seldom()
    return collected


@pytest.fixture(scope="session")
def yard(tmp_path_factory):
    """One running yard with the built-in fleet, for every test that leaves it as it was."""
    shared = RealYard(tmp_path_factory.mktemp("yard"))
    try:
        yield shared.up()
        shared.assert_audit_is_clean()
    finally:
        shared.close()


@pytest.fixture
def own_yard(tmp_path):
    """A home with nothing started, for a test that needs its own fleet or breaks things."""
    own = RealYard(tmp_path)
    yield own
    own.close()


@pytest.fixture
def open_folder():
    """One that a job's user can reach. Only its owner may pass through those that pytest makes."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="session")
def nvidia_driver(tmp_path_factory):
    return stand_in_cards.build_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def machine(own_yard, nvidia_driver):
    """The machine of `own_yard`. It has NVIDIA's driver, and is yet to be given cards."""
    made = stand_in_cards.Machine(own_yard.folder / "machine", nvidia_driver)
    own_yard.env |= made.env
    return made


@pytest.fixture(scope="session")
def public_data():
    """Others' traces and vectors, which lie beside the checkout and are not part of it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data is not beside this checkout")
    return folder
