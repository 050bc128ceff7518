"""The Debian packages, as apt and a user of libworker see them."""

import os
import re
import shutil
from pathlib import Path

import pytest

from harness import BUILD, ROOT

CMAKE = """
    cmake_minimum_required(VERSION 3.20)
    project(digits C)
    find_package(Muster 0.1 REQUIRED)
    add_executable(digits digits.c)
    target_link_libraries(digits PRIVATE Muster::worker m)
"""


@pytest.fixture(scope="module")
def packages(sh, tmp_path_factory):
    directory = tmp_path_factory.mktemp("packages")
    sh(ROOT / "deploy/package.sh", directory)
    return {path.name.split("_")[0]: path for path in directory.iterdir()}


@pytest.fixture(scope="module")
def installed(sh, packages):
    sh("dpkg", "--install", *packages.values())
    yield
    sh("dpkg", "--purge", *packages)


def test_only_a_modules_package_needs_its_libraries(sh, packages):
    def needs(name):
        fields = sh("dpkg-deb", "--showformat=${Depends},${Recommends}", "--show", packages[name])
        return {entry.split()[0] for entry in fields.split(",") if entry}

    assert set(packages) == {"muster", "libworker0", "libworker-dev", "muster-verbs", "muster-ucx"}
    assert needs("libworker0") == {"libc6", "libssl3"}
    assert needs("libworker-dev") == {"libworker0", "libc6-dev"}
    assert {"libworker0", "libjansson4"} <= needs("muster")
    assert not re.search("verbs|rdma|ucx|systemd", " ".join(needs("muster")))
    assert {"libworker0", "libibverbs1", "librdmacm1", "ibverbs-providers"} <= needs("muster-verbs")
    assert {"libworker0", "libucx0"} <= needs("muster-ucx")


def test_the_example_builds_through_pkg_config(sh, installed, example, service):
    sh("cc", example, *sh("pkg-config", "--cflags", "--libs", "libworker").split(), "-lm")
    assert str(ROOT) not in sh("ldd", "a.out")
    assert "797 rows, 1 duplicates" in sh("muster", "run", "-n3", "./a.out", service.csv)
    assert sh("muster", "--version") == "muster " + sh("pkg-config", "--modversion", "libworker")


def test_the_example_builds_through_find_package(sh, installed, example, service):
    Path("CMakeLists.txt").write_text(CMAKE)
    sh("cmake", "-S", ".", "-B", "build")
    sh("cmake", "--build", "build")
    assert str(ROOT) not in sh("ldd", "build/digits")
    assert "797 rows, 0 duplicates" in sh("muster", "run", "build/digits", service.csv)


def test_both_work_under_a_prefix_that_was_moved(sh, example, service):
    sh("cmake", "--install", BUILD, "--prefix", Path("first").absolute())
    prefix = Path(shutil.move("first", "second")).absolute()
    found = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = sh("pkg-config", "--cflags", "--libs", "libworker", env=found).split()
    assert [Path(flag[2:]).resolve() for flag in flags[:2]] == [prefix / "include", prefix / "lib"]
    Path("CMakeLists.txt").write_text(CMAKE)
    sh("cmake", "-S", ".", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    sh("cmake", "--build", "build")
    assert str(prefix / "lib") in sh("ldd", "build/digits")
    assert "797 rows" in sh(prefix / "bin/muster", "run", "build/digits", service.csv)


def test_systemd_finds_the_unit_sound_and_confined(sh, installed):
    assert sh("systemd-analyze", "verify", "muster.service") == ""
    sh("systemd-analyze", "security", "--offline=yes", "--threshold=20", "muster.service")


def test_the_service_is_off_until_enabled_and_only_a_purge_loses_anything(
    sh, packages, installed, service
):
    assert service.show("ActiveState") == "inactive"
    service.settings.write_text('MUSTER_FLAGS="--lease 1m"\n')
    sh("systemctl", "enable", "--now", "muster")
    service.evaluate("job")
    first, secret = service.show("MainPID"), service.secret.read_text()
    assert "package is installed" in sh(ROOT / "deploy/node.sh", "purge", status=1)

    sh("dpkg", "--install", packages["muster"])  # as an upgrade does
    assert service.show("MainPID") not in (first, "0")
    assert service.has_results("job")

    sh("dpkg", "--remove", "muster")
    assert service.show("MainPID") == "0"
    sh("dpkg", "--install", packages["muster"])
    sh("systemctl", "enable", "--now", "muster")
    assert service.secret.read_text() == secret
    assert "--lease\0001m" in Path(f"/proc/{service.show('MainPID')}/cmdline").read_text()
    assert service.has_results("job")

    sh("dpkg", "--purge", "muster")
    assert not service.settings.exists()
    assert not Path("/var/lib/muster").exists()
    assert not list(Path("/etc/systemd/system").rglob("muster*"))
