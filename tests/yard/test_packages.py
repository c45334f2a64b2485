"""Images with packages, in a yard whose worker has a mirror in its pip.conf."""

import json
import platform
from importlib.metadata import version

import pytest

from package_index import PASSWORD, Index
from podyard.certificates import verify_certificate
from podyard.folders.guarded import remove_tree
from podyard_worker.materials.indexes import public_index
from programs import command, folder_of, python, run, shell
from real_yard import SMALL_FLEET, RealYard

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    served = Index(tmp_path_factory.mktemp("index"))
    yield served
    served.close()


@pytest.fixture(scope="module")
def mirrored(tmp_path_factory, index):
    yard = RealYard(tmp_path_factory.mktemp("mirrored"))
    folder_of(yard.folder, {"pip.conf": f"[global]\nindex-url = {index.url('main', PASSWORD)}"})
    yard.env = {name: value for name, value in yard.env.items() if not name.startswith("PIP_")}
    yard.env |= {"PIP_CONFIG_FILE": str(yard.folder / "pip.conf"), "WORKERS_SECRET": PASSWORD}
    gone = yard.folder / "gone"  # pip passes over a folder that does not exist.
    yard.env |= {"PIP_FIND_LINKS": str(gone), "PIP_EXTRA_INDEX_URL": gone.as_uri()}
    rules = f'[sandbox]\nallowed_indexes = ["{index.url("extra", PASSWORD)}"]\n'
    try:
        yard.up(fleet=SMALL_FLEET + rules).cli("admin", "credit", "demo", "100")
        yield yard
        yard.assert_audit_is_clean()
    finally:
        yard.close()
        remove_tree(yard.home.root / "state")  # Its deep wheel would break pytest's own clean-up.


@pytest.fixture
async def run_in(mirrored, tmp_path):
    """Runs a request in an image of those files, and gives its certificate's wheels too."""

    async def run_in(files, request):
        image = await client.push(folder_of(tmp_path / "image", files), "test")
        ran = await run(client, request | {"task": request["task"] | {"image": image.name}})
        ran.wheels = None
        if ran.job.certified:
            certificate = json.dumps(await client.certificate(ran.job.id))
            said = verify_certificate(certificate, mirrored.home.pinned_key.read_text()).predicate
            ran.wheels = {pin: digest["sha256"] for pin, digest in said["packages"].items()}
        return ran

    async with mirrored.client() as client:
        yield run_in


async def test_hashes_includes_and_an_allowed_index(run_in, index):
    allowed = index.add("main", "locked", needs=["fast"])
    index.add("main", "locked", needs=["fast"], tag="py311-none-any")
    index.add("main", "fast")
    fast = index.add("extra", "fast", "1.0+cpu")
    files = {
        "requirements.txt": f"--extra-index-url {index.url('extra/')}\n-r lists/base.txt\n",
        "lists/base.txt": f"""
            locked==1.0 \\
                --hash=sha256:{"0" * 64} \\
                --hash=sha256:{allowed}
            fast==1.0+cpu --hash=sha256:{fast}
        """,
    }
    ran = await run_in(files, python("import fast, locked; print(fast.WHEEL, locked.WHEEL)"))
    assert ran.text == "fast-1.0+cpu-py3-none-any.whl locked-1.0-py3-none-any.whl\n"
    assert ran.wheels == {"locked==1.0": allowed, "fast==1.0+cpu": fast}


async def test_packages_are_found_however_the_job_sets_pythonpath(run_in, index):
    files = {
        "table.py": "def main():\n    import numpy, hooked\n    print('script')",
        "table.pth": "elsewhere",
        "elsewhere/hooked.py": "",
        "argparse.py": "raise SystemExit('an old backport hid the standard library')",
        "INFO/entry_points.txt": "[console_scripts]\ntable = table:main",
    }
    index.add("main", "table", files=files)
    script = """
        set -e
        python -c 'import table, mine; print("set by --env")'
        PYTHONPATH=src python3 -c 'import table, mine; print("set by the script")'
        env -u PYTHONPATH python -c 'import argparse, table, hooked, podyard; print("unset")'
        env -i "$(command -v python)" -I -c 'import table, numpy; print("isolated")'
        table
    """
    image = {"requirements.txt": "table", "src/mine.py": ""}
    ran = await run_in(image, shell(script, env={"PYTHONPATH": "src"}))
    lines = ["set by --env", "set by the script", "unset", "isolated", "script"]
    assert ran.text.splitlines() == lines


@pytest.mark.parametrize("listed", [{}, {"requirements.txt": "-e ."}], ids=["alone", "editable"])
async def test_a_project_is_installed_where_it_lies(run_in, index, listed):
    digest = index.add("main", "needed")
    project = """
        [project]
        name = "my-tool"
        version = "2.1"
        dependencies = ["needed"]
        scripts = { my-tool = "tool.cli:main" }
    """
    source = """def main():
        import needed, importlib.metadata
        print(__file__, importlib.metadata.version("my_tool"))
    """
    files = {"pyproject.toml": project, "src/tool/cli.py": source, "src/tool/__init__.py": ""}
    ran = await run_in(files | listed, shell("cd / && my-tool"))
    assert (ran.text, ran.wheels) == ("/job/work/src/tool/cli.py 2.1\n", {"needed==1.0": digest})


async def test_a_folder_is_put_on_the_path_with_no_package_to_install(run_in):
    files = {
        "requirements.txt": "-e .",
        "setup.py": "",
        "src/mine.py": "",
        "model.pth": b"\x80\xff",
    }
    ran = await run_in(files, python("import mine, numpy"))
    assert (ran.text, ran.stderr) == ("", b"")


async def test_the_workers_numpy_is_preferred_but_not_forced(run_in, index):
    index.add("main", "numpy", version("numpy"))
    index.add("main", "numpy", "99.0")
    for wanted, expected in {"numpy": version("numpy"), "numpy>=99": "99.0"}.items():
        ran = await run_in({"requirements.txt": wanted}, python("import numpy; numpy.WHEEL"))
        assert (ran.text, list(ran.wheels)) == ("", [f"numpy=={expected}"])


async def test_no_code_of_a_wheel_or_an_image_runs_on_the_worker(run_in, index, tmp_path):
    marks = tmp_path / "marks"
    marks.mkdir()
    code = f"import os; os.path.isdir({str(marks)!r}) and open({str(marks / 'ran')!r}, 'w')"
    hooks = "eager.pth", "sitecustomize.py", "usercustomize.py", "compileall.py", "uv.py"
    index.add("main", "eager", files=dict.fromkeys(hooks, code))
    files = dict.fromkeys((*hooks, "setup.py"), code) | {
        "requirements.txt": "eager\n-e .",
        "uv.toml": f'index-url = "{index.url("forbidden")}"',
        "pip.conf": f"[global]\nindex-url = {index.url('forbidden')}",
    }
    assert (await run_in(files, python("import eager"))).text == ""
    assert not any(marks.iterdir())
    assert not any("forbidden" in path for path in index.asked)


@pytest.mark.parametrize(
    ("listed", "cause"),
    [
        ("plain --hash=sha256:" + "0" * 64, "no wheel of plain==1.0 for this machine matches"),
        ("needy --hash=sha256:NEEDY", "plain==1.0 has no --hash"),
        ("swapped --hash=sha256:SWAPPED", "Hash mismatch"),
        ("absent", "absent was not found"),
        ("missing", "404"),
        ("--extra-index-url FORBIDDEN\nplain", "does not allow"),
        ("-i FORBIDDEN\nplain", "does not allow"),
        ("-f FORBIDDEN\nplain", "does not allow"),
        ("lure", "plain by a URL"),
        ("nosy", "plain by a URL"),
    ],
    ids=lambda value: value.split()[0],
)
async def test_a_refusal_is_free_and_shows_no_password(run_in, index, listed, cause):
    index.add("main", "plain")
    index.add("main", "lure", needs=[f"plain @ {index.url('forbidden/plain-1.0.tar.gz')}"])
    index.add("main", "nosy", needs=["plain @ file:///${WORKERS_SECRET}/plain-1.0.tar.gz"])
    index.add("main", "missing")
    (index.folder / "main/missing/missing-1.0-py3-none-any.whl").unlink()
    listed = listed.replace("FORBIDDEN", index.url("forbidden"))
    listed = listed.replace("NEEDY", index.add("main", "needy", needs=["plain"]))
    listed = listed.replace("SWAPPED", index.add("main", "swapped"))
    page = (index.folder / "main/swapped/index.html").read_text()
    index.add("main", "swapped", files={"swapped.py": "changed"})
    (index.folder / "main/swapped/index.html").write_text(page)

    job = (await run_in({"requirements.txt": listed}, command("true"))).job
    assert (job.state, job.charge_ticks) == ("failed", 0)
    assert cause in job.reason
    assert PASSWORD not in job.reason
    assert not any("forbidden" in path for path in index.asked)


def wheel_of(index, name, version="1.0", **how):
    """The files that put it into an image, and its digest. The yard's index does not have it."""
    digest = index.add("unserved", name, version, **how)
    file = f"{name}-{version}-py3-none-any.whl"
    return {f"wheels/{file}": (index.folder / "unserved" / name / file).read_bytes()}, digest


def add_source(index, name, version):
    page = index.folder / "main" / name / "index.html"
    page.parent.mkdir(exist_ok=True)
    with page.open("a") as links:
        links.write(f'<a href="{name}-{version}.tar.gz#sha256={"0" * 64}">source</a>')


@pytest.fixture(scope="module")
def hydra(index):
    """Its newest version needs a package that has only source."""
    index.add("main", "hydra", "0.1")
    index.add("main", "hydra", "1.3", needs=["antlr==4.9"])
    add_source(index, "antlr", "4.9")


async def test_every_jobs_log_names_a_version_that_was_passed_over(run_in, index, hydra):
    index.add("main", "trainer", needs=["hydra"])
    index.add("main", "stale", "1.0")
    add_source(index, "stale", "2.0")
    for name, needed in {"modern": "numpy>=99", "rival": "trainer>5"}.items():
        index.add("main", name, "1.0")
        index.add("main", name, "2.0", needs=[needed])
    index.add("main", "numpy", "99.0")
    for _ in ("installed", "cached"):
        ran = await run_in({"requirements.txt": "trainer\nstale\nmodern\nrival"}, command("true"))
        assert ran.job.state == "succeeded"
        hydra, modern, stale = sorted(ran.stderr.decode().splitlines())
        assert "hydra 0.1 is installed, and not 1.3, as the version of antlr" in hydra
        assert "modern 1.0 is installed, and not 2.0, which needs another numpy" in modern
        assert "stale 1.0 is installed, and not a newer version" in stale


async def test_a_missing_wheel_is_met_with_the_way_to_bring_it(run_in, hydra):
    reason = (await run_in({"requirements.txt": "hydra==1.3"}, command("true"))).job.reason
    assert "antlr that is needed has no wheel" in reason
    assert "pip wheel" in reason and "--find-links wheels" in reason


@pytest.mark.parametrize("line", ["--find-links wheels", "./wheels/antlr-4.9-py3-none-any.whl"])
async def test_an_image_brings_its_own_wheel(run_in, index, hydra, line):
    for build in ("first", "second"):
        files, digest = wheel_of(index, "antlr", "4.9", files={"antlr.py": f"print({build!r})"})
        files["wheels/antlr-5.0.tar.gz"] = ""
        ran = await run_in(files | {"requirements.txt": f"hydra\n{line}"}, python("import antlr"))
        assert (ran.text, ran.wheels["antlr==4.9"]) == (f"{build}\n", digest)
        assert "hydra==1.3" in ran.wheels


async def test_an_images_wheel_wins_over_the_indexs_and_runs_only_in_the_job(
    run_in, index, tmp_path
):
    index.add("main", "patched", tag="py311-none-any", needs=["absent"])
    index.add("main", "patched", "1.0+cpu")
    mark = tmp_path / "ran"
    code = f"import os; os.path.isdir({str(tmp_path)!r}) and open({str(mark)!r}, 'w')"
    contents = {"patched.py": "print('mine')", "eager.pth": code, "sitecustomize.py": code}
    files, digest = wheel_of(index, "patched", files=contents)
    ran = await run_in(files | {"requirements.txt": next(iter(files))}, python("import patched"))
    assert (ran.text, ran.wheels) == ("mine\n", {"patched==1.0": digest})
    assert not mark.exists()


@pytest.mark.parametrize("depth", [1100, 2100])
async def test_a_wheel_deeper_than_python_recurses_does_the_worker_no_harm(run_in, index, depth):
    files, _ = wheel_of(index, "deep", files={"a/" * depth + "x.txt": ""})
    job = (await run_in(files | {"requirements.txt": next(iter(files))}, command("true"))).job
    assert job.attempts == 1
    assert job.state == "succeeded" or "could not be installed" in job.reason


async def test_an_extra_of_an_images_wheel_cannot_name_a_url(run_in, index):
    url = index.url("forbidden/plain-1.0.tar.gz")
    files, _ = wheel_of(index, "sly", needs=[f"plain @ {url} ; extra == 'more'"])
    ran = await run_in(files | {"requirements.txt": f"{next(iter(files))}[more]"}, command("true"))
    assert "plain by a URL" in ran.job.reason
    assert not any("forbidden" in path for path in index.asked)


async def test_a_listed_folder_meets_a_packages_dependency(run_in, hydra):
    files = {
        "requirements.txt": "hydra==1.3\n./vendor/antlr",
        "vendor/antlr/setup.py": "from setuptools import setup\nsetup(name='antlr', version='4.9')",
        "vendor/antlr/src/antlr.py": "print('vendored')",
    }
    ran = await run_in(files, python("import antlr"))
    assert (ran.text, list(ran.wheels)) == ("vendored\n", ["hydra==1.3"])


async def test_the_public_index_stands_for_the_yards(run_in, index):
    digest = index.add("main", "mirrored")
    for option in ("--index-url", f"-i {index.url('extra')}\n--extra-index-url"):
        listed = f"{option} {public_index()}/\nmirrored"
        ran = await run_in({"requirements.txt": listed}, command("true"))
        assert ran.wheels == {"mirrored==1.0": digest}


async def test_a_project_that_is_not_listed_is_explained(run_in):
    project = '[project]\nname = "lab"\nrequires-python = ">=4"\nscripts.lab-train = "lab:main"'
    for request in (command("lab-train"), shell("cd . && lab-train --fast")):
        ran = await run_in({"requirements.txt": "", "pyproject.toml": project}, request)
        assert "Add the line `-e .`" in ran.job.reason
        note = f"asks for Python >=4, but jobs here get {platform.python_version()}"
        assert note in ran.stderr.decode()


async def test_a_missing_hash_names_who_asked(run_in, index):
    index.add("main", "plain")
    digest = index.add("main", "needy", needs=["plain"])
    for dependencies, asker in {"['plain']": "pyproject.toml", "[]": "needy==1.0"}.items():
        files = {
            "requirements.txt": f"needy --hash=sha256:{digest}\n-e .",
            "pyproject.toml": f"project.dependencies = {dependencies}",
        }
        assert f"asked for by {asker}." in (await run_in(files, command("true"))).job.reason
