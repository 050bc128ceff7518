"""The installed wheel on a system that has glibc 2.28 and nothing else: no verbs, UCX or CUDA."""

import os
import shutil
import subprocess

import pytest

from harness import BUILD

GLIBC = BUILD / "wheel/tools/x86_64-conda-linux-gnu/sysroot/lib64"
UNSHARE = [shutil.which("unshare"), "--mount", *(["--map-root-user"] if os.getuid() else [])]
ENTER = """
    glibc=$1 shared=$2 path=$3; shift 3
    mkdir -p root && mount -t tmpfs none root
    mkdir -p root/{lib64,proc,dev,sys,tmp} "root$shared"
    mount --bind "$glibc" root/lib64
    for each in /proc /dev /sys; do mount --rbind $each root$each; done
    mount --bind "$shared" "root$shared"
    unshare=$(command -v unshare)
    PATH=$path exec "$unshare" --root root --wd "$PWD" "$@"
"""


@pytest.fixture
def run(account):
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a mount namespace")

    def run(*command, **options):
        places = GLIBC, account.prefix.parent, account.prefix / "bin"
        enter = [*UNSHARE, "bash", "-ec", ENTER, "enter", *places]
        return account.run(*enter, *command, user={}, PATH=os.environ["PATH"], **options)

    return run


def test_the_readmes_first_program_prints_only_its_value(account, run):
    libc = run("python", "-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))")
    assert libc.stdout == "glibc 2.28\n"
    for launcher in [], ["muster", "run", "--data-dir", "journal", "--"]:
        done = run(*launcher, "python", "eval.py")
        assert (done.stdout, done.stderr) == (account.documented_output, "")


def test_the_doctor_names_each_library_that_is_missing(run):
    findings = run("muster", "doctor").stdout
    for library in "libibverbs.so.1", "libucp.so.0", "libcuda.so.1":
        assert f"{library}: cannot open shared object file" in findings
