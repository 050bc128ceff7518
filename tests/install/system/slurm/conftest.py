"""A Slurm cluster that schedules cores, memory and GPUs, and an ordinary user on its login node.

Each node has a network stack, a host name, processes, /tmp and /dev/shm of its own. The nodes share
the user's directory, /run/jobs. The GPUs are device files with nothing behind them.
"""

import os
import re
import shutil
import stat
import sys
from pathlib import Path

import pytest

from harness import BUILD, ROOT, docs

LOGIN_NODE = "head"
NODES = {f"node{n}": f"198.51.100.{n}" for n in range(1, 7)}
ADDRESSES = {LOGIN_NODE: "198.51.100.254"} | NODES
# As on Debian, these hosts resolve their own name to a loopback address.
NAMED_ON_LOOPBACK = {LOGIN_NODE, "node6"}
CONFIGURATION = """
ClusterName=test
SlurmctldHost=head(198.51.100.254)
SlurmUser=root
AuthInfo=socket=/run/munge/socket
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/%n
SlurmctldPidFile=/run/slurm/head.pid
SlurmdPidFile=/run/slurm/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
LaunchParameters=use_interactive_step
MailProg=/bin/true
MessageTimeout=60
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=bf_interval=1,batch_sched_delay=0
GresTypes=gpu
NodeName=DEFAULT Sockets=1 CoresPerSocket=16 ThreadsPerCore=1 RealMemory=128000
NodeName=node[1-5] NodeAddr=198.51.100.[1-5] Gres=gpu:8
NodeName=node6 NodeAddr=198.51.100.6
PartitionName=gpu Nodes=node[1-5] DefMemPerCPU=1000 Default=YES
PartitionName=cpu Nodes=node6
"""
HOME = Path("/run/jobs")
# What the user's programs load from outside /opt/muster.
PYTHON_DIRECTORIES = [ROOT, Path(sys.prefix), Path(sys.base_prefix)]


def hosts_file(host):
    own = {host: "127.0.1.1"} if host in NAMED_ON_LOOPBACK else {}
    names = {"localhost": "127.0.0.1"} | ADDRESSES | own
    # torch looks up the names of addresses in this form, and warns if they have none.
    names |= {f"{name}-mapped": f"::ffff:{ip}" for name, ip in names.items()}
    return "".join(f"{ip} {name}\n" for name, ip in names.items())


def make_network(sh):
    """Before its real interface, each host has a container bridge with one and the same address."""
    bridge = "link add docker0 up type veth peer pod\nlink set pod up\n"
    bridge += "addr add 192.0.2.1/24 dev docker0\n"
    sh("hostname", LOGIN_NODE)
    Path("/etc/hosts").write_text(hosts_file(LOGIN_NODE))
    hub = f"link add eth0 up type bridge\naddr add {ADDRESSES[LOGIN_NODE]}/24 dev eth0"
    sh("ip", "-batch", "-", input=bridge + hub)
    for name, ip in NODES.items():
        sh("ip", "netns", "add", name)
        sh("ip", "-netns", name, "-batch", "-", input=bridge)
        cable = f"link add {name} up master eth0 type veth peer eth0 netns {name}"
        sh("ip", *cable.split())
        inside = f"link set lo up\nlink set eth0 up\naddr add {ip}/24 dev eth0"
        sh("ip", "-netns", name, "-batch", "-", input=inside)


def start_node(sh, name):
    files = Path("/run/nodes", name)
    (files / "tmp").mkdir(parents=True)
    (files / "tmp").chmod(0o1777)
    (files / "hosts").write_text(hosts_file(name))
    kept = [path for path in PYTHON_DIRECTORIES if path.is_relative_to("/tmp")]
    boot = [
        f"hostname {name}",
        "mount --bind -o ro /proc/sys /proc/sys",
        f"mount --bind {files}/hosts /etc/hosts",
        *(f"mount --mkdir --bind '{path}' '{files}{path}'" for path in kept),
        f"mount --rbind {files}/tmp /tmp",
        "mount -t tmpfs none /dev/shm",
        "slurmd -D & wait $!",  # the shell stays, to reap orphans
    ]
    apart = ["nsenter", f"--net=/run/netns/{name}", "unshare", "--uts", "--ipc", "--pid", "--fork"]
    sh.daemon(*apart, "--mount-proc", "sh", "-ec", "\n".join(boot), log=f"/run/slurm/{name}.log")


def start_daemons(sh):
    for directory in ["/run/munge", "/run/slurm/state"]:
        os.makedirs(directory)
    sh("mungekey", "--keyfile=/run/munge/key")
    files = ["--key-file=key", "--socket=socket", "--pid-file=pid", "--seed-file=seed"]
    files = [flag.replace("=", "=/run/munge/") for flag in files]
    sh.daemon("munged", "--foreground", *files, log="/run/munge/log")
    sh.wait_until(Path("/run/munge/socket").exists, "munged")

    os.environ["SLURM_CONF"] = "/run/slurm/slurm.conf"
    Path("/run/slurm/slurm.conf").write_text(CONFIGURATION)
    Path("/run/slurm/cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # idle until it is used
    Path("/run/slurm/gres.conf").write_text("NodeName=node[1-5] Name=gpu File=/dev/gpu[0-7]\n")
    for gpu in range(8):
        os.mknod(f"/dev/gpu{gpu}", stat.S_IFCHR, Path("/dev/null").stat().st_rdev)
    sh.daemon("slurmctld", "-D", log="/run/slurm/head.log")
    sh.wait_until(lambda: sh("ss", "-Hltn", "sport = 6817"), "slurmctld")
    for name in NODES:
        start_node(sh, name)
    sh.wait_until(lambda: sh("sinfo", "-ho", "%D %T") == f"{len(NODES)} idle\n", "the nodes")


def install(sh):
    """Gives the user the command, two C ranks, the job script and the tests' Python."""
    sh("cmake", "--install", BUILD, "--prefix", "/opt/muster")
    shutil.copy(ROOT / "examples/digits/digits.csv", "/opt/muster")
    library = ["-I/opt/muster/include", "-L/opt/muster/lib", "-Wl,-rpath,/opt/muster/lib"]
    for source in ROOT / "examples/digits/digits.c", ROOT / "tests/support/c/scripted_rank.c":
        sh("cc", "-O1", source, *library, "-lworker", "-lm", "-o", f"/opt/muster/bin/{source.stem}")
    shutil.copytree(ROOT / "deploy/slurm", HOME / "deploy/slurm")
    shutil.chown(HOME, "nobody")
    for path in PYTHON_DIRECTORIES:
        for directory in path, *path.parents:
            directory.chmod(directory.stat().st_mode | stat.S_IXOTH)
    # The user cannot store bytecode there, so every rank would compile the package again.
    sh(sys.executable, "-m", "compileall", "-q", ROOT / "worker/python/muster")
    sh(sys.executable, "-m", "compileall", "-ql", BUILD / "python/muster")


class Job:
    """A batch job, from what sbatch printed."""

    def __init__(self, sh, submitted):
        self.sh = sh
        self.id = re.search(r"Submitted batch job (\d+)", submitted)[1]

    @property
    def output(self):
        path = HOME / f"slurm-{self.id}.out"
        return path.read_text() if path.exists() else ""

    def has_ended(self):
        return not self.sh("squeue", "-hj", self.id)

    def wait(self):
        """Returns its state and status."""
        self.sh.wait_until(self.has_ended, "the job to end")
        print(self.output)
        report = self.sh("scontrol", "show", "job", self.id)
        return re.search(r"JobState=(\w+).*?ExitCode=(\S+)", report, re.S).groups()


class User:
    """An ordinary user's shell on the login node. Keyword arguments are more variables."""

    home = HOME

    def __init__(self, sh):
        self.sh = sh
        self.variables = {
            "HOME": str(HOME),
            "PATH": f"/opt/muster/bin:{Path(sys.executable).parent}:/usr/bin",
            "PYTHONPATH": str(BUILD / "python"),
            "SHELL": "/bin/bash",
            "SLURM_CONF": os.environ["SLURM_CONF"],
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "eth0",
            "UCX_NET_DEVICES": "eth0",
        }

    def run(self, script, *arguments, status=0, input="", **variables):
        """Returns the output and errors of a bash script, which must end with `status`."""
        become = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        command = [*become, "bash", "-ec", script, "bash", *arguments]
        return self.sh(
            *command, status=status, input=input, env=self.variables | variables, cwd=HOME
        )

    def submit(self, script, *arguments, **variables):
        """Returns the job that the script gives to sbatch."""
        return Job(self.sh, self.run(script, *arguments, **variables))


@pytest.fixture(scope="session")
def user(sh):
    install(sh)
    make_network(sh)
    start_daemons(sh)
    return User(sh)


@pytest.fixture(scope="session")
def submit(user):
    """Submits muster.sbatch, or another job script, with those flags of sbatch."""

    def submit(allocation, *command, script="deploy/slurm/muster.sbatch", **variables):
        return user.submit('sbatch "$@"', *allocation.split(), script, *command, **variables)

    return submit


@pytest.fixture(scope="session")
def documented():
    """Gives the one code block of a page, such as "docs/running.md", that has those words."""
    return docs.documented
