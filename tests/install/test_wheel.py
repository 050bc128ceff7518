"""The package as pip delivers it, used from outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy

from harness import ROOT

USE = """
    import importlib.metadata, sys
    assert muster.__file__.startswith(sys.prefix)
    assert importlib.metadata.version("muster-eval") == muster.__version__
    with muster.open("val", ["auroc(score, label)", len]) as out:
        out.push(score=[0.1, 0.9], label=[0, 1])
    print(dict(out.result()))
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def snapshot(root):
    """A repository of the working tree, committed or not."""
    files = run("git", "ls-files", "-zco", "--exclude-standard", cwd=root).split("\0")[:-1]
    for name in (name for name in files if (root / name).exists()):
        Path("source", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / name, Path("source", name))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in [["init"], ["add", "."], [*identity, "commit", "-m", "snapshot"]]:
        run("git", *command, cwd="source")
    return Path("source").absolute()


def install(what, monkeypatch):
    """Into a new environment, which borrows only the dependencies from this one."""
    monkeypatch.delenv("PYTHONPATH")
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    packages = next(Path("env/lib").glob("*/site-packages"))
    (packages / "dependencies.pth").write_text(str(Path(numpy.__file__).parents[1]))
    pip = ["env/bin/python", "-m", "pip"]
    return run(*pip, "install", "-v", "--no-build-isolation", "--no-index", what)


def test_a_wheel_from_a_git_url_works_with_its_command_and_modules(launch, monkeypatch):
    source = snapshot(ROOT)
    pip = [sys.executable, "-m", "pip"]
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", f"git+{source.as_uri()}")
    shutil.rmtree(source)
    (wheel,) = Path().glob("muster_eval-*.whl")
    assert {"muster/py.typed", "muster/lib/muster/verbs.so"} <= set(
        zipfile.ZipFile(wheel).namelist()
    )
    for name in zipfile.ZipFile(wheel).namelist():  # what only a system installation has
        assert not name.endswith((".service", ".conf", "/muster.1", "/settings"))
    install(wheel, monkeypatch)

    script = launch.script(USE)
    expected = "{'auroc': 1.0, 'len': 2}\n"
    assert launch.run("env/bin/python", script).stdout == expected
    assert launch.run("env/bin/muster", "run", "--", "env/bin/python", script).stdout == expected
    if not os.path.exists("/sys/class/infiniband_verbs"):
        refused = launch.run("env/bin/python", script, status=1, MUSTER_TRANSPORT="verbs")
        assert "no RDMA device was found" in refused.stderr  # so the module was loaded


def test_without_rdma_headers_that_part_is_left_out_and_it_says_so(launch, monkeypatch):
    source = snapshot(ROOT)
    Path("hidden").mkdir()
    Path("hidden/librdmacm.pc").write_text(
        "Name: x\nDescription: x\nVersion: 0\nRequires: absent\n"
    )
    monkeypatch.setenv("PKG_CONFIG_PATH", str(Path("hidden").absolute()))
    assert "Leaving out the verbs transport" in install(source, monkeypatch)

    script = launch.script(USE)
    assert "'len': 2" in launch.run("env/bin/python", script).stdout
    refused = launch.run("env/bin/python", script, status=1, MUSTER_TRANSPORT="verbs")
    assert "this build has no verbs module" in refused.stderr
