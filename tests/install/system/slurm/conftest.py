"""A Slurm cluster whose nodes are network namespaces on a bridge, each with its own slurmd."""

import os
import re
import shutil
from pathlib import Path

import pytest

from harness import BUILD, ROOT

NODES = {f"node{n}": f"198.51.100.{n}" for n in (1, 2, 3)}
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
MailProg=/bin/true
MessageTimeout=60
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=bf_interval=1,batch_sched_delay=0
NodeName=node[1-3] CPUs=16
PartitionName=all Nodes=ALL Default=YES
"""


def make_network(sh):
    sh("hostname", "head")
    hosts = {"localhost": "127.0.0.1", "head": "198.51.100.254"} | NODES
    Path("/etc/hosts").write_text("".join(f"{ip} {name}\n" for name, ip in hosts.items()))
    sh("ip", "-batch", "-", input="link add hub up type bridge\naddr add 198.51.100.254/24 dev hub")
    for name, ip in NODES.items():
        outside = (
            f"netns add {name}\nlink add {name} up master hub type veth peer eth0 netns {name}"
        )
        inside = f"link set lo up\nlink set eth0 up\naddr add {ip}/24 dev eth0"
        sh("ip", "-batch", "-", input=outside)
        sh("ip", "-netns", name, "-batch", "-", input=inside)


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
    sh.daemon("slurmctld", "-D", log="/run/slurm/head.log")
    sh.wait_until(lambda: sh("ss", "-Hltn", "sport = 6817"), "slurmctld")
    for name in NODES:
        apart = ["nsenter", f"--net=/run/netns/{name}", "unshare", "--uts"]
        sh.daemon(*apart, "sh", "-c", f"hostname {name}; slurmd -D", log=f"/run/slurm/{name}.log")
    sh.wait_until(lambda: sh("sinfo", "-ho", "%D %T") == "3 idle\n", "the nodes")


class Job:
    """muster.sbatch or another job script, as an ordinary user submits it."""

    def __init__(self, sh, allocation, *command, script="/opt/muster/muster.sbatch", **variables):
        self.sh = sh
        user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        submit = ["sbatch", "--parsable", *allocation.split(), script]
        environment = os.environ | {"PATH": "/opt/muster/bin:/usr/bin"} | variables
        self.id = sh(*user, *submit, *command, env=environment, cwd="/run/jobs").split()[-1]

    @property
    def output(self):
        path = Path(f"/run/jobs/slurm-{self.id}.out")
        return path.read_text() if path.exists() else ""

    def has_ended(self):
        return not self.sh("squeue", "-hj", self.id)

    def wait(self):
        """Returns its state and status."""
        self.sh.wait_until(self.has_ended, "the job to end")
        print(self.output)
        report = self.sh("scontrol", "show", "job", self.id)
        return re.search(r"JobState=(\w+).*?ExitCode=(\S+)", report, re.S).groups()


@pytest.fixture(scope="session")
def submit(sh):
    sh("cmake", "--install", BUILD, "--prefix", "/opt/muster")
    shutil.copy(ROOT / "deploy/slurm/muster.sbatch", "/opt/muster")
    shutil.copy(ROOT / "examples/digits/digits.csv", "/opt/muster")
    library = ["-I/opt/muster/include", "-L/opt/muster/lib", "-Wl,-rpath,/opt/muster/lib"]
    for source in ROOT / "examples/digits/digits.c", ROOT / "tests/support/c/scripted_rank.c":
        sh("cc", "-O1", source, *library, "-lworker", "-lm", "-o", f"/opt/muster/bin/{source.stem}")
    os.mkdir("/run/jobs")
    shutil.chown("/run/jobs", "nobody")
    make_network(sh)
    start_daemons(sh)
    return lambda *arguments, **variables: Job(sh, *arguments, **variables)
