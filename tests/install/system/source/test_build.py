"""pip builds Muster in the environment of environment.yml, and the result runs."""

import json
import tarfile

import pytest
import yaml

from harness import ROOT


def test_the_environment_names_only_a_real_channel():
    """micromamba, which made this one, would accept a `nodefaults` that conda does not."""
    assert yaml.safe_load((ROOT / "environment.yml").read_text())["channels"] == ["conda-forge"]


def test_the_sdist_holds_the_sources_and_nothing_that_a_user_left(user, sdist):
    with tarfile.open(sdist) as archive:
        held = {name.split("/", 1)[1] for name in archive.getnames()}
    tracked = user.run("git -C clone ls-files").splitlines()
    assert held == {"PKG-INFO", *(name for name in tracked if not name.startswith(("tests/", ".")))}


@pytest.mark.parametrize("source", ["./clone", "git+file://$HOME/clone"])
def test_a_clone_with_an_old_build_and_a_git_url_find_every_part(user, clone, source):
    """They hold all that the sdist does, whose build is whole. So this compiles only one layer."""
    output = user.run(
        f"pip wheel -v --no-deps --wheel-dir partial {source} "
        "-C build.targets=muster_common_cuda -C install.components=none"
    )
    assert "Successfully built muster-eval" in output
    assert "Leaving out" not in output


def test_a_missing_library_fails_pip_with_the_packages_to_install(user, clone, hide):
    hide(user.prefix / "lib/pkgconfig/jansson.pc")
    output = user.run("pip install ./clone", status=1)
    assert "Jansson: libjansson-dev on Debian, jansson-devel on Fedora, jansson on conda" in output


@pytest.mark.parametrize("activated", [True, False])
def test_a_job_runs_quietly(user, package, activated):
    programs = "" if activated else f"{user.prefix}/bin/"
    assert user.run(f"{programs}python job.py", activated=activated) == "local 1.0 2\n"
    under_run = f"{programs}muster run --transports ucx -- {programs}python job.py"
    assert user.run(under_run, activated=activated, MUSTER_TRANSPORT="ucx") == "ucx 1.0 2\n"


def test_verbs_and_the_gpu_path_are_built(user, package):
    report = json.loads(user.run(f"{user.prefix}/bin/muster doctor --json", activated=False))
    found = "\n".join(each["finding"] for each in report["findings"])
    assert report["ok"]
    assert "verbs is available" in found or "verbs is not available: no RDMA device" in found
    (cuda,) = (each for each in report["findings"] if each["check"] == "cuda")
    assert cuda["finding"].startswith("there is no NVIDIA driver")
    assert "(apt: nvidia-driver; dnf: NVIDIA's nvidia-driver-cuda)" in cuda["cure"]


def test_a_build_without_the_headers_says_what_it_lacks(user, clone, hide):
    for name in "librdmacm", "ucx":
        hide(user.prefix / f"lib/pkgconfig/{name}.pc")
    warnings = user.run("""
        cmake -S clone -B lacking -G Ninja -DCMAKE_BUILD_TYPE=None
        cmake --build lacking --target muster
    """)
    for part in "the verbs transport", "the ucx transport", "pushes from GPUs":
        assert f"Leaving out {part}" in warnings
    report = user.run("lacking/bin/muster doctor")
    for cause in "has no verbs module", "has no ucx module", "cannot push from a GPU":
        assert f"this build {cause}" in report
    assert "(conda: cuda-cudart-dev; apt: nvidia-cuda-dev; dnf: NVIDIA's cuda-cudart" in report
