"""A write that the disk accepts and then loses fails its dataset, and no other."""

from pathlib import Path

import pytest

from harness import BUILD

LOSSES = ["sync", "close", "cached", "short"]
JOURNAL = "--data-dir=data"
SPILL = "--spill-dir=.", "--memory=16M"

# Each push is too large for the memory of SPILL. The mark is what the disk loses.
PRELUDE = """
    import pathlib, pytest
    def push(out, id, doomed=False):
        x = np.ones((1, 9 << 20), np.uint8)
        if doomed:
            pathlib.Path("trigger").touch()
            x[0, 5000:5008] = np.frombuffer(b"DOOMED!!", np.uint8)
        out.push(id=[id], x=x)
    def lost_write():
        return pytest.raises(muster.Error, match=r"disk at \\S+ lost a write .*give it another")
    def ids(result):
        return result.table()["id"].tolist()
"""
SOUND_PASS = """
    with muster.open("sound", {"mean": "mean(x)"}) as out:
        push(out, 0)
    assert out.result()["mean"] == 1
"""
DOOMED_PASS = """
    with lost_write():
        with muster.open("val", {"mean": "mean(x)"}, step=0, resume=True) as out:
            push(out, 0)
            out.flush()
            assert ids(out.peek()) == [0]  # which syncs it
            push(out, 1, doomed=True)
        out.result()
"""
RESUME = """
    with muster.open("val", {"mean": "mean(x)"}, step=0, resume=True) as out:
        assert sorted(out.present_ids()) == KEPT
        for id in {0, 1} - set(KEPT):
            push(out, id)
    assert out.result()["mean"] == 1 and ids(out.result()) == [0, 1]
"""


@pytest.fixture
def serve_on_lossy_disk(serve):
    def start(loss, *flags):
        library = str(BUILD / "tests/network_disk.so")
        return serve(*flags, LD_PRELOAD=library, LOSE_WRITE="trigger", LOSS=loss)

    return start


def run_failing(server, source):
    """Skips the client's exit, whose status depends on whether a push came after the failure."""
    server.run_python(PRELUDE + source + "\n    import os; os._exit(0)")


def resume(server, loss):
    # A failure that only the close reports puts all that the descriptor wrote in doubt.
    server.run_python(PRELUDE + RESUME.replace("KEPT", "[]" if loss == "close" else "[0]"))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("flags", [SPILL, [JOURNAL]], ids=["spill", "journal"])
def test_the_dataset_fails_other_jobs_go_on_and_a_resume_has_the_sound_rows(
    serve_on_lossy_disk, flags, loss
):
    server = serve_on_lossy_disk(loss, *flags)
    other = server.rank(token=server.token_for("other")).do("open").push([1])
    run_failing(server, DOOMED_PASS + SOUND_PASS)
    assert not Path("trigger").exists()
    other.push([2]).do("finish; close")
    server.wait_for_state("sealed", token=server.token_for("other"))
    resume(server, loss)


@pytest.mark.parametrize(
    ("loss", "fsync"), [("cached", "1s"), ("cached", "never"), ("sync", "always"), ("close", "1s")]
)
def test_a_restart_does_not_count_the_lost_rows(serve_on_lossy_disk, loss, fsync):
    server = serve_on_lossy_disk(loss, JOURNAL, f"--fsync={fsync}")
    run_failing(server, DOOMED_PASS)
    server.wait_for_state("failed")
    server.kill()
    server.start()
    assert server.dataset()["state"] != "sealed"
    resume(server, loss)


@pytest.mark.parametrize("size", [9000, 9 << 20])
def test_a_kill_before_the_sync_does_not_hide_the_loss(serve_on_lossy_disk, size):
    """The disk drops the bytes at once, and its report of that dies with the aggregator."""
    server = serve_on_lossy_disk("sync", JOURNAL, "--fsync=never")
    source = f"""
    out = muster.open("val", step=0)
    push(out, 0)
    out.flush()
    x = np.ones((1, {size}), np.uint8)
    x[0, -5008:-5000] = np.frombuffer(b"DOOMED!!", np.uint8)
    pathlib.Path("trigger").touch()
    out.push(id=[1], y=x)
    try:
        out.flush()
    except muster.Error as error:  # if the bytes came in pieces that showed the loss
        assert "lost a write" in str(error)
    import os, signal
    os.kill({server.process.pid}, signal.SIGKILL)
    """
    run_failing(server, source)
    server.wait_for_exit(-9)
    assert not Path("trigger").exists()
    server.start()
    resume(server, "sync")


@pytest.mark.parametrize("flags", [SPILL, [JOURNAL, "--fsync=never"]], ids=["spill", "journal"])
def test_a_peek_has_no_lost_row(serve_on_lossy_disk, flags):
    source = """
    out = muster.open("val", step=0)
    push(out, 0)
    out.flush()
    assert ids(out.peek()) == [0]
    push(out, 1, doomed=True)
    out.flush()
    with lost_write():
        out.peek()
    """
    server = serve_on_lossy_disk("cached", *flags, "--lease=1h")
    run_failing(server, source)
    server.wait_for_state("failed")  # though the rank's lease has not ended
    resume(server, "cached")


@pytest.mark.parametrize("flags", [SPILL, [JOURNAL, "--fsync=never"]], ids=["spill", "journal"])
def test_a_resume_of_rows_that_prove_lost_fails_too(serve_on_lossy_disk, flags):
    server = serve_on_lossy_disk("cached", *flags)
    source = """
    first = muster.open("val", step=0)
    push(first, 0, doomed=True)
    first.flush()
    with lost_write():
        with muster.open("val", step=0, resume=True) as second:
            push(second, 1)
        second.result()
    """
    run_failing(server, source)


@pytest.mark.parametrize("flags", [SPILL, [JOURNAL, "--fsync=never"]], ids=["spill", "journal"])
def test_a_loss_that_only_a_later_write_reports_is_not_resumed(serve_on_lossy_disk, flags):
    source = """
    with pytest.raises(muster.Error, match="disk is full"):
        with muster.open("val", step=0) as out:
            push(out, 0)
            out.flush()
            out.peek()
            push(out, 1, doomed=True)
            out.push(id=[2], x=np.frombuffer(b"LATER!!!" * (9 << 17), np.uint8)[None])
        out.result()
    """
    server = serve_on_lossy_disk("write", *flags)
    run_failing(server, source)
    resume(server, "write")


def test_a_lost_record_fails_its_dataset(serve_on_lossy_disk):
    server = serve_on_lossy_disk("record", JOURNAL)
    run_failing(server, DOOMED_PASS + SOUND_PASS)


def test_a_flush_reports_the_loss(serve_on_lossy_disk):
    source = """
    out = muster.open("val", step=0)
    push(out, 0, doomed=True)
    with lost_write():
        out.flush()
    """
    run_failing(serve_on_lossy_disk("cached", JOURNAL, "--fsync=1h"), source)


def test_a_close_reports_the_loss_though_the_dataset_was_freed(serve_on_lossy_disk):
    source = """
    with muster.open("val", step=0) as out:
        push(out, 0, doomed=True)
    del out
    with lost_write():
        muster._session.current().worker.close(-1)
    """
    run_failing(serve_on_lossy_disk("cached", JOURNAL, "--fsync=1h"), source)
