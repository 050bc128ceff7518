"""What a job and `muster doctor` say when a transport was not built, or lacks its library.

The RDMA ports here are only files in /sys. No test sends anything through one."""

import json
from pathlib import Path

import pytest

CAUSES = {
    "module": "this build has no {} module",
    "library": "the {} module is built, but a library is missing or too old: lib",
}
CURES = {
    ("verbs", "module"): "(conda: rdma-core; apt: librdmacm-dev; dnf: rdma-core-devel)",
    ("verbs", "library"): "(conda: rdma-core; apt: librdmacm1 ibverbs-providers; dnf: librdmacm)",
    ("ucx", "module"): "(conda: ucx; apt: libucx-dev; dnf: ucx-devel)",
    ("ucx", "library"): "(conda: ucx; apt: libucx0; dnf: ucx ucx-ib)",
}
# Leaving out `local` makes this rank choose as one on another host would.
REMOTE_JOB = "muster run -- env MUSTER_TRANSPORT=verbs,ucx,tcp python job.py"


@pytest.fixture
def remove(user, package, hide):
    """Takes a transport's module or library away, until the test ends."""
    paths = {
        ("verbs", "module"): package / "lib/muster/verbs.so",
        ("verbs", "library"): user.prefix / "lib/librdmacm.so.1",
        ("ucx", "module"): package / "lib/muster/ucx.so",
        ("ucx", "library"): user.prefix / "lib/libucp.so.0",
    }
    return lambda transport, part: hide(paths[transport, part])


@pytest.fixture
def add_port(sh):
    """Gives a host that has no RDMA a port with no IP address: InfiniBand for verbs, else EFA."""
    devices = Path("/dev/infiniband")
    sh("rm", "-rf", devices)
    sh("mount", "-t", "tmpfs", "none", "/sys/class")
    Path("/sys/class/net").mkdir()

    def add(transport="verbs", state="4: ACTIVE", in_container=False, link_layer=None):
        port = Path("/sys/class/infiniband/mock_0/ports/1")
        (port / "gids").mkdir(parents=True)
        (port / "state").write_text(state)
        default = "InfiniBand" if transport == "verbs" else "Unknown"
        (port / "link_layer").write_text(link_layer or default)
        (port / "gids/0").write_text("fe80:0000:0000:0000:0000:0000:0000:0001")
        device = Path("/sys/class/infiniband_verbs/uverbs0")
        device.mkdir(parents=True)
        (device / "ibdev").write_text("mock_0")
        if not in_container:
            devices.mkdir()
            (devices / device.name).touch()
            (devices / device.name).chmod(0o666)  # as rdma-core's udev rule has it

    yield add
    sh("umount", "/sys/class")


def finding_about(user, transport):
    report = json.loads(user.run("muster doctor --json"))
    (found,) = (
        each for each in report["findings"] if each["finding"].startswith(f"{transport} is")
    )
    return found


@pytest.mark.parametrize(("transport", "part"), CURES)
def test_each_lack_is_named_with_its_cure(user, remove, add_port, transport, part):
    remove(transport, part)
    cause, cure = CAUSES[part].format(transport), CURES[transport, part]

    found = finding_about(user, transport)
    assert found["status"] == "note"
    assert cause in found["finding"]
    assert cure in found["cure"]

    insisting = f"muster run --transports {transport} -- python job.py"
    refusal = user.run(insisting, status=1, MUSTER_TRANSPORT=transport)
    assert cause in refusal
    assert cure in refusal

    assert user.run(REMOTE_JOB) == "tcp 1.0 2\n"  # there is no RDMA to miss


@pytest.mark.parametrize("transport", ["verbs", "ucx"])
def test_a_job_says_that_its_build_left_out_the_hosts_transport(user, remove, add_port, transport):
    remove(transport, "module")
    add_port(transport)
    notice, result = user.run(REMOTE_JOB, UCX_NET_DEVICES="").splitlines()
    assert notice.startswith("muster: rows go over TCP, since this host has RDMA that Muster")
    assert CAUSES["module"].format(transport) in notice
    assert CURES[transport, "module"] in notice
    assert result == "tcp 1.0 2"


@pytest.mark.parametrize("transport", ["verbs", "ucx"])
def test_a_whole_build_is_quiet_on_a_host_that_lacks_the_library(user, remove, add_port, transport):
    remove(transport, "library")
    add_port(transport)
    assert user.run(REMOTE_JOB, UCX_NET_DEVICES="") == "tcp 1.0 2\n"


def test_the_doctor_tells_no_device_from_no_provider(user, package, add_port):
    found = finding_about(user, "verbs")
    assert found["finding"] == "verbs is not available: no RDMA device was found"
    assert (found["status"], found["cure"][:18]) == ("note", "nothing to install")
    add_port()
    found = finding_about(user, "verbs")
    assert found["status"] == "warning"
    assert "(conda: rdma-core; apt: ibverbs-providers; dnf: libibverbs)" in found["cure"]


def test_a_job_that_loses_nothing_is_quiet(user, remove, add_port):
    remove("verbs", "module")
    add_port()
    assert user.run("python job.py") == "local 1.0 2\n"
    assert user.run("python job.py", MUSTER_TRANSPORT="tcp") == "tcp 1.0 2\n"
    assert user.run("muster run --transports tcp -- python job.py") == "tcp 1.0 2\n"


@pytest.mark.parametrize(
    "port",
    [{"state": "1: DOWN"}, {"in_container": True}, {"link_layer": "Ethernet"}],
)
def test_a_port_that_no_build_could_use_is_not_missed(user, remove, add_port, port):
    remove("verbs", "module")
    remove("ucx", "module")
    add_port(**port)
    assert user.run(REMOTE_JOB, UCX_NET_DEVICES="") == "tcp 1.0 2\n"


@pytest.mark.parametrize(
    "variable", ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"]
)
def test_only_a_hosts_first_rank_says_it(user, remove, add_port, variable):
    remove("verbs", "module")
    add_port()
    assert "rows go over TCP" in user.run(REMOTE_JOB, **{variable: "0"})
    assert user.run(REMOTE_JOB, **{variable: "1"}) == "tcp 1.0 2\n"


def test_an_aggregator_for_other_hosts_says_it_too(sh, user, remove, add_port):
    remove("verbs", "module")
    add_port()
    network = 'ip link set lo up; ip address add 192.0.2.1/32 dev lo; exec "$@"'
    output = sh(
        *("unshare", "--net", "sh", "-ec", network, "sh"),
        *(user.prefix / "bin/muster", "run", "--listen", "192.0.2.1:0", "--", "true"),
        env={"PATH": "/usr/bin:/bin:/usr/sbin:/sbin"},
    )
    assert "this host has RDMA that Muster cannot use: this build has no verbs module" in output
