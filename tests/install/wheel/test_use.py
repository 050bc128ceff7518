"""The installed wheel at work, on this system."""

import csv
import os
import shutil

from sklearn.metrics import roc_auc_score

from harness import Launcher


def test_the_user_has_no_root_no_compiler_and_the_numpy_that_is_meant(account, version):
    assert not any(shutil.which(name, path=account.variables["PATH"]) for name in ("cc", "gcc"))
    script = """if True:
        import importlib.metadata, muster, numpy, os
        assert importlib.metadata.version("muster-eval") == muster.__version__
        print(os.getuid(), muster.__path__[0], numpy.__version__)
    """
    user, package, numpy = account.run("python", "-c", script).stdout.split()
    assert (user != "0", package) == (True, str(account.package))
    assert numpy.startswith("1.26." if version == "3.10" else "2.")


def test_the_readmes_first_program_under_torchrun(account):
    where = ["--master-addr=127.0.0.1", f"--master-port={Launcher.free_port()}"]
    done = account.run("torchrun", "--nproc-per-node", 3, *where, "eval.py")
    assert (done.stdout, done.stderr) == (account.documented_output, "")

    with open(account.home / "val.csv") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["id"]) for row in rows] == list(range(10))
    auroc = roc_auc_score(
        [int(row["label"]) for row in rows], [float(row["score"]) for row in rows]
    )
    assert done.stdout.startswith(f"AUROC {auroc:.2f},")


def test_the_command_runs_a_job_over_tls_beside_another_openssl(account):
    """A library that is loaded globally comes first for every symbol that it has."""
    others = f"{account.prefix}/lib/libssl.so"
    done = account.run(
        *("muster", "run", "-n", 1, "--", "python", "eval.py"),
        MUSTER_TRANSPORT="tcp",
        LD_PRELOAD=others,
        LD_DEBUG="bindings",
        LD_DEBUG_OUTPUT="bindings",
    )
    assert (done.stdout, done.stderr) == (account.documented_output, "")
    lines = [
        line for log in account.home.glob("bindings.*") for line in log.read_text().split("\n")
    ]
    handshakes = [line for line in lines if "SSL_new'" in line and "libworker.so.0 [0] to" in line]
    assert handshakes
    assert all("muster_eval.libs/libssl" in line for line in handshakes)


def test_a_job_runs_over_the_hosts_ucx(account):
    done = account.run(
        *("muster", "run", "--transports", "ucx", "--", "python", "eval.py"), MUSTER_TRANSPORT="ucx"
    )
    assert (done.stdout, done.stderr) == (account.documented_output, "")


def test_a_ucx_that_is_too_old_is_refused_with_the_cure(account):
    """Ubuntu 22.04 has this one. The user cannot read it where it was installed."""
    shutil.copytree(f"{os.environ['MUSTER_TEST_OLD_UCX']}/lib", account.home / "old", symlinks=True)
    variables = {"LD_LIBRARY_PATH": str(account.home / "old"), "MUSTER_TRANSPORT": "ucx"}
    command = "muster", "run", "--transports", "ucx", "--", "python", "eval.py"
    refused = account.run(*command, status=1, **variables)
    assert "too old: libucp.so.0 is of UCX 1.12." in refused.stderr
    assert "install UCX 1.13 or later" in refused.stderr


def test_the_environments_own_library_comes_before_the_hosts(account):
    """This one is a real library, but lacks all that the module calls."""
    library = account.prefix / "lib/libibverbs.so.1"
    library.symlink_to("libz.so.1")
    try:
        refused = account.run("python", "eval.py", status=1, MUSTER_TRANSPORT="verbs")
    finally:
        library.unlink()
    assert "a library is missing or too old" in refused.stderr
    assert "undefined symbol: ibv_" in refused.stderr
