import subprocess
import sys

MODULE = """
import gc, sys
import structlog

while_loading = gc.isenabled()

def main(*words):
    print(words, while_loading, gc.isenabled(), "rich" in sys.modules)
    import rich
"""


def test_main_runs_with_the_collector_back_on_and_rich_there_only_for_the_asking(tmp_path):
    (tmp_path / "service.py").write_text(MODULE)
    command = sys.executable, "-m", "podyard.runtime.start", "service", "one", "two"
    said = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert said == "('one', 'two') False True False\n"
