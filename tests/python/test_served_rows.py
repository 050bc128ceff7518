"""What `muster serve` still has, under its default settings, of a job that has ended badly."""

import json
import signal

import pytest

ENDINGS = {
    "exception": ("raise KeyError", 1),
    "exit": ("sys.exit(3)", 3),
    "Ctrl-C": ("raise KeyboardInterrupt", -signal.SIGINT),
    "SIGTERM": ("os.kill(os.getpid(), 15); time.sleep(300)", -signal.SIGTERM),
    "SIGKILL": ("os.kill(os.getpid(), 9)", -signal.SIGKILL),
}


@pytest.mark.parametrize(("ending", "status"), ENDINGS.values(), ids=ENDINGS)
def test_it_has_the_finished_pass_and_the_rows_of_the_next(launch, serve, ending, status):
    server = serve(default_journal=True)
    source = f"""
        import os, sys, time
        with muster.open("val", {{"mean": "mean(id)"}}, step=0, save="0.jsonl") as out:
            out.push(id=[1, 2])
        with muster.open("val", step=1, save="1.jsonl") as out:
            out.push(id=[3, 4])
            out.flush()
            {ending}
        """
    launch.python(source, status=status, MUSTER_ADDRESS=server.address, MUSTER_TOKEN=server.token)
    server.kill()
    server.start()
    exported = server.command("export", "--step=0", "val", "-").stdout
    assert [json.loads(line)["id"] for line in exported.splitlines()] == [1, 2]
    (finished,) = [one for one in server.api("history", name="val")["history"] if one["step"] == 0]
    assert finished["metrics"] == {"mean": {"value": 1.5}}
    server.run_python("""
        with muster.open("val", step=1, resume=True) as out:
            assert out.present_ids() == {3, 4}
    """)
