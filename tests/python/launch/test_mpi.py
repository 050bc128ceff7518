"""C and Python ranks under the real launchers of MPICH and Open MPI."""

import json
import shutil
import sys

import pytest

from harness import DEADLINE_SECONDS, SCRIPTED_RANK

MPICH = ["mpiexec.mpich", "-iface", "lo"]
OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"]
OPEN_MPI += ["--mca", "oob_tcp_if_include", "lo"]

pytestmark = pytest.mark.skipif(
    not all(shutil.which(command[0]) for command in (MPICH, OPEN_MPI)),
    reason="needs Debian's mpich and openmpi-bin",
)
each_launcher = pytest.mark.parametrize("mpirun", [MPICH, OPEN_MPI], ids=["mpich", "open-mpi"])

MEAN_OF_RANKS = """
    with muster.open("val", "mean(x)") as out:
        rank = out.stats()["rank"]
        out.push(id=[rank], x=[float(rank)])
    print(f"{out.result()['mean']}\\n", end="")
"""

# C ranks that come one at a time, from the last. In run 1, rank 0 never connects.
C_RANK = f"""
    rank=${{PMI_RANK:-$OMPI_COMM_WORLD_RANK}}
    until [ "$rank" = 2 ] || [ -e "gone-$0-$((rank + 1))" ]; do sleep 0.01; done
    [ "$0 $rank" = "1 0" ] || echo "connect; open; push $rank $0; finish; close" |
        {SCRIPTED_RANK} "$MUSTER_ADDRESS" "$MUSTER_TOKEN" 0 0
    touch "gone-$0-$rank"
"""


@each_launcher
def test_ranks_give_the_whole_datasets_metric(launch, mpirun):
    ranks = [*mpirun, "-n", "3", sys.executable, launch.script(MEAN_OF_RANKS)]
    done = launch.run("muster", "run", "--", *ranks)
    assert (done.stdout, done.stderr) == ("1.0\n" * 3, "")


@each_launcher
def test_ranks_with_no_aggregator_do_not_report_their_own_shards(launch, mpirun):
    process = launch.start(*mpirun, "-n", "2", sys.executable, launch.script(MEAN_OF_RANKS))
    stdout, stderr = process.communicate(timeout=DEADLINE_SECONDS)
    assert process.returncode != 0
    assert "0.0" not in stdout
    assert "one of 2 ranks, and they have no way to agree" in stderr


@each_launcher
def test_a_rerun_of_python_ranks_has_only_its_own_rows(launch, server, weights_rank, mpirun):
    command = [*mpirun, "-n", "2", *weights_rank]
    failing = launch.start(*command, 1, **server.variables)
    failing.communicate(timeout=DEADLINE_SECONDS)
    assert failing.returncode != 0
    done = launch.run(*command, 2, WAIT_FOR_EXIT="1", **server.variables)
    assert (done.stdout, done.stderr) == ("step 0 weights [2, 2]\n", "")


@each_launcher
def test_a_loop_in_each_rank_has_a_launch_for_each_turn(launch, server, mpirun):
    # Rank 1 dies after its first pass of turn 1, and starts only once rank 0 has done both turns.
    loop = f"""
        rank=${{PMI_RANK:-$OMPI_COMM_WORLD_RANK}}
        until [ "$rank" = 0 ] || [ -e gone ]; do sleep 0.01; done
        for turn in 1 2; do
            pass="open; push $rank $turn; finish"
            [ "$turn $rank" = "1 1" ] || pass="$pass; $pass"
            echo "connect; $pass; close" | {SCRIPTED_RANK} "$MUSTER_ADDRESS" "$MUSTER_TOKEN" 0 0
        done
        touch gone
    """
    launch.run(*mpirun, "-n", "2", "sh", "-c", loop, **server.variables)
    rows = map(json.loads, server.command("export", "val", "-").stdout.splitlines())
    assert list(rows) == [{"id": rank, "value": 2} for rank in range(2)]


@each_launcher
def test_a_rerun_of_c_ranks_that_never_overlap_has_only_its_own_rows(launch, server, mpirun):
    for run, ranks_that_push in [(1, 2), (2, 3)]:
        done = launch.run(*mpirun, "-n", "3", "sh", "-c", C_RANK, run, **server.variables)
        assert done.stdout == "0 \n" * ranks_that_push
    rows = map(json.loads, server.command("export", "val", "-").stdout.splitlines())
    assert list(rows) == [{"id": rank, "value": 2} for rank in range(3)]


def test_a_launcher_that_gives_no_world_size_needs_to_be_told_it(launch):
    script = launch.script(MEAN_OF_RANKS)
    command = ["muster", "run", "--", *MPICH, "-pmi-port", "-n", "2", sys.executable, script]
    refused = launch.run(*command, status=1)
    assert refused.stdout == ""
    assert refused.stderr.count("nothing says of how many; set MUSTER_WORLD_SIZE") == 2
    assert launch.run(*command, MUSTER_WORLD_SIZE="2").stdout == "0.5\n" * 2


def test_a_process_that_initialises_mpi_with_no_launcher_is_alone(launch):
    script = launch.script(
        """
    import ctypes
    libc, mpi = ctypes.CDLL(None), ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
    assert mpi.MPI_Init(None, None) == 0
    assert libc.getenv(b"PMIX_RANK")"""
        + MEAN_OF_RANKS
        + "    mpi.MPI_Finalize()"
    )
    on_loopback = {"OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_MCA_btl": "self"}
    done = launch.run(sys.executable, script, OMPI_MCA_pml="ob1", **on_loopback)
    assert done.stdout == "0.0\n"
