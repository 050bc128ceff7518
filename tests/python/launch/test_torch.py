"""Launches under torchrun, on one host and on several, and under mp.spawn."""

import sys

import pytest

from harness import DEADLINE_SECONDS, MUSTER

SECOND_RUN = "step 0 weights [2, 2]\n"


def start_agents(launch, flags, script, *arguments, **variables):
    """Starts two torchrun agents of one rank each, as two hosts would."""
    agent = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    return [
        launch.start(*agent, f"--node-rank={node}", *flags, script, *arguments, **variables)
        for node in range(2)
    ]


def static_flags(launch):
    return ["--master-addr=127.0.0.1", f"--master-port={launch.free_port()}"]


def output_of(agents):
    """Waits for agents that must succeed, and returns all that they printed."""
    outputs = [agent.communicate(timeout=DEADLINE_SECONDS) for agent in agents]
    assert [agent.returncode for agent in agents] == [0, 0], outputs
    assert not any("muster:" in stderr for _, stderr in outputs), outputs
    return "".join(stdout for stdout, _ in outputs)


@pytest.mark.parametrize("flags", [[], ["--log-dir=/dev/null"]], ids=["directory", "store"])
def test_a_restart_on_one_host_has_only_its_own_rows(launch, weights_rank, flags):
    # `muster run` and a Slurm step of as many tasks both outlast the restart.
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command = [*torchrun, "--max-restarts=1", *flags, *static_flags(launch), weights_rank[1]]
    done = launch.run(MUSTER, "run", "--", *command, "auto", SLURM_PROCID="0", **step)
    assert done.stdout == SECOND_RUN


@pytest.mark.parametrize("flags", [[], ["--log-dir=/dev/null"]], ids=["directory", "store"])
def test_a_loop_inside_torchrun_has_a_launch_for_each_turn(launch, server, flags):
    script = launch.script("""
        import os, sys
        rank, turn = int(os.environ["RANK"]), int(sys.argv[1])
        for _ in range(2):
            with muster.open("val", join_timeout=0.1 if turn == 1 else 600) as out:
                out.push(id=[rank], turn=[turn])
            if (rank, turn) == (1, 1):
                sys.exit(1)
            if (rank, turn) == (1, 2):
                print(out.step, out.result().table()["turn"].tolist())
    """)
    loop = ["sh", "-c", 'for turn in 1 2; do "$0" "$1" $turn; done', sys.executable, script]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    done = launch.run(*torchrun, *flags, *static_flags(launch), *loop, **server.variables)
    assert done.stdout == "0 [2, 2]\n1 [2, 2]\n"


def test_a_rerun_on_one_host_is_whole_though_its_ranks_never_overlap(launch, server, weights_rank):
    launch.torchrun(2, weights_rank[1], 1, status=1, **server.variables)
    done = launch.torchrun(2, weights_rank[1], 2, WAIT_FOR_EXIT="1", **server.variables)
    assert done.stdout == SECOND_RUN


def test_a_restart_on_several_hosts_does_not_take_the_stale_launch_in_the_store(launch, server):
    # The first attempt's rank 1 leaves no trace in the store, and the second's opens first.
    script = launch.script("""
        import os, pathlib
        from harness import wait_until
        rank, second = int(os.environ["RANK"]), os.path.exists("failed")
        finished = pathlib.Path(f"finished-{second}")
        if rank == (0 if second else 1):
            wait_until(finished.exists)
        if rank == 1 and not second:
            open("failed", "w").close()
            os._exit(9)
        with muster.open("val") as out:
            out.push(id=[rank], second=[second])
        out.flush()
        finished.touch()
        if rank == 0:
            print(out.result().table()["second"].tolist())
    """)
    flags = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{launch.free_port()}"]
    flags += ["--local-addr=127.0.0.1", "--max-restarts=1"]
    printed = output_of(start_agents(launch, flags, script, **server.variables))
    assert printed == "[True, True]\n"


@pytest.mark.parametrize("embedded", [False, True], ids=["served", "embedded"])
def test_a_host_that_restarts_alone_does_not_rejoin_the_live_launch(launch, server, embedded):
    # Static torchrun leaves rank 0 running, at a later pass, while rank 1 begins again.
    script = launch.script("""
        import os, pytest
        import torch.distributed  # not in rank 1's open, where rank 0 would wait for it and say so
        from harness import wait_until
        rank, restarted = int(os.environ["RANK"]), os.path.exists("failed")
        # Rank 0 opens first, to host an embedded aggregator, but not until rank 1 is ready.
        open(f"started-{rank}", "w").close()
        wait_until(lambda: os.path.exists("opened" if rank == 1 else "started-1"))
        with muster.open("val", join_timeout=0.2 if restarted else 600) as out:
            open("opened", "w").close()
            out.push(id=[rank])
        if restarted:
            with pytest.raises(muster.Incomplete):
                out.result()
            print("rank 1 is alone at step", out.step)
            open("done", "w").close()
        elif rank == 1:
            wait_until(lambda: os.path.exists("ahead"))
            open("failed", "w").close()
            os._exit(9)
        else:
            assert out.result().rows == 2
            with muster.open("val") as out:
                out.push(id=[rank])
            open("ahead", "w").close()
            wait_until(lambda: os.path.exists("done"))
            assert out.peek().rows == 1
            os._exit(0)
    """)
    flags = [*static_flags(launch), "--max-restarts=1"]
    agents = start_agents(launch, flags, script, **({} if embedded else server.variables))
    assert output_of(agents) == "rank 1 is alone at step 0\n"


def test_two_runs_on_several_hosts_overlap_and_an_early_rank_waits_for_a_late_one(launch, server):
    script = launch.script("""
        import atexit, os, pathlib, sys
        from harness import wait_until
        rank, run = int(os.environ["RANK"]), int(sys.argv[1])
        if rank == run:  # the other run's rank of the same number opens first
            wait_until(lambda: len(list(pathlib.Path().glob("exiting-*"))) == 2)
        with muster.open("val") as out:
            out.push(id=[rank], run=[run])
        if rank == run:
            print(out.result().table()["run"].tolist())
        else:
            atexit.register(pathlib.Path(f"exiting-{run}").touch)
    """)
    variables = server.variables
    runs = [start_agents(launch, static_flags(launch), script, n, **variables) for n in range(2)]
    outputs = [[agent.communicate(timeout=DEADLINE_SECONDS)[0] for agent in run] for run in runs]
    assert outputs == [["[0, 0]\n", ""], ["", "[1, 1]\n"]]


def test_each_mp_spawn_is_a_launch_even_inside_a_slurm_step_of_its_size(
    launch, server, weights_rank
):
    script = f"""
        import runpy, pytest, torch.distributed as dist, torch.multiprocessing as mp
        from harness import Launcher
        evaluate = runpy.run_path("{weights_rank[1]}")["evaluate"]
        def main(rank, run, port):
            dist.init_process_group("gloo", f"tcp://127.0.0.1:{{port}}", rank=rank, world_size=2)
            evaluate(rank, run)
        with pytest.raises(mp.ProcessExitedException):
            mp.start_processes(main, (1, Launcher.free_port()), 2, start_method="fork")
        mp.start_processes(main, (2, Launcher.free_port()), 2, start_method="fork")
    """
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}
    done = launch.python(script, WAIT_FOR_EXIT="1", SLURM_PROCID="0", **step, **server.variables)
    assert done.stdout == SECOND_RUN


def test_ranks_that_are_told_their_place_agree_through_a_group_made_after_a_lone_open(
    launch, server, weights_rank
):
    script = f"""
        import os, runpy, pytest, torch.distributed as dist, torch.multiprocessing as mp
        from harness import Launcher
        evaluate = runpy.run_path("{weights_rank[1]}")["evaluate"]
        def main(rank, run, port):
            os.environ.update(MUSTER_RANK=str(rank), MUSTER_WORLD_SIZE="2")
            if rank == 0:
                muster.open("baseline", ranks=1).finish()
            dist.init_process_group("gloo", f"tcp://127.0.0.1:{{port}}", rank=rank, world_size=2)
            evaluate(rank, run)
        with pytest.raises(mp.ProcessExitedException):
            mp.start_processes(main, (1, Launcher.free_port()), 2, start_method="fork")
        mp.start_processes(main, (2, Launcher.free_port()), 2, start_method="fork")
    """
    assert launch.python(script, **server.variables).stdout == SECOND_RUN


def test_a_lone_open_neither_keeps_the_groups_store_nor_splits_the_launch(launch, server):
    script = f"""
        import multiprocessing, os, pytest, socket
        import torch.distributed as dist, torch.multiprocessing as mp
        destroyed = multiprocessing.Barrier(2, timeout={DEADLINE_SECONDS})
        def main(rank, port):
            for ranks in 1, 2:
                address = f"tcp://127.0.0.1:{{port}}"
                dist.init_process_group("gloo", address, rank=rank, world_size=2)
                if rank < ranks:
                    with muster.open("val", ranks=ranks) as out:
                        out.push(id=[rank])
                    assert out.result(20).rows == ranks
                dist.barrier()
                dist.destroy_process_group()
                if rank == 0:
                    with pytest.raises(ConnectionRefusedError):
                        socket.create_connection(("127.0.0.1", port))
                destroyed.wait()
        mp.start_processes(main, ({launch.free_port()},), 2, start_method="fork")
        del os.environ["MUSTER_ADDRESS"]  # and with the embedded aggregator
        mp.start_processes(main, ({launch.free_port()},), 2, start_method="fork")
    """
    assert launch.python(script, **server.variables).stderr == ""


def test_groups_come_and_go_on_one_port_and_a_forked_child_stays_in_its_launch(launch, server):
    port = launch.free_port()
    script = f"""
        import multiprocessing, pytest, socket, torch.distributed as dist
        import torch.multiprocessing as mp
        destroyed = multiprocessing.Barrier(2, timeout={DEADLINE_SECONDS})
        def evaluate(name, rank):
            with muster.open(name) as out:
                out.push(id=[rank])
            assert out.result().rows == 2
        def main(rank):
            for _ in range(5):
                dist.init_process_group("gloo", "tcp://127.0.0.1:{port}", rank=rank, world_size=2)
                evaluate("val", rank)
                dist.barrier()
                dist.destroy_process_group()
                if rank == 0:  # the next group must not find this one's store
                    with pytest.raises(ConnectionRefusedError):
                        socket.create_connection(("127.0.0.1", {port}))
                destroyed.wait()
            if rank == 0:
                return evaluate("test", rank)
            child = multiprocessing.get_context("fork").Process(target=evaluate, args=("test", 1))
            child.start()
            child.join()
            assert child.exitcode == 0
        mp.start_processes(main, (), 2, start_method="fork")
    """
    launch.python(script, **server.variables)


def test_muster_run_gives_its_ranks_what_init_process_group_needs(launch):
    script = """
        import os, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        total = torch.tensor(dist.get_rank() + 1)
        dist.all_reduce(total)
        with muster.open("val") as out:
            out.push(id=[int(os.environ["LOCAL_RANK"])], total=[total.item()])
        assert out.result().table()["total"].tolist() == [3, 3]
        dist.destroy_process_group()
    """
    outer = {"RANK": "5", "MASTER_PORT": "1", "TORCHELASTIC_USE_AGENT_STORE": "True"}
    assert launch.ranks(2, script, **outer).stderr == ""


def test_a_lone_open_needs_no_store_after_rank_0_has_destroyed_its_group(launch, server):
    script = f"""
        import multiprocessing, os
        import torch.distributed as dist, torch.multiprocessing as mp
        destroyed = multiprocessing.Barrier(2, timeout={DEADLINE_SECONDS})
        def evaluate(rank, ranks):
            with muster.open("val" if ranks == 2 else f"own-{{rank}}", ranks=ranks) as out:
                out.push(id=[rank])
            assert out.result(20).rows == ranks
        def main(rank, port):
            dist.init_process_group("gloo", f"tcp://127.0.0.1:{{port}}", rank=rank, world_size=2)
            dist.barrier()
            if rank == 1:
                destroyed.wait()
            evaluate(rank, 1)
            dist.destroy_process_group()
            if rank == 0:
                destroyed.wait()
            destroyed.wait()
            dist.init_process_group("gloo", f"tcp://127.0.0.1:{{port}}", rank=rank, world_size=2)
            evaluate(rank, 2)
            dist.barrier()
            dist.destroy_process_group()
        mp.start_processes(main, ({launch.free_port()},), 2, start_method="fork")
        del os.environ["MUSTER_ADDRESS"]  # and with the embedded aggregator
        mp.start_processes(main, ({launch.free_port()},), 2, start_method="fork")
    """
    assert launch.python(script, **server.variables).stderr == ""
