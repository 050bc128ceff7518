"""Connections that never log in cannot use up the aggregator's descriptors."""

import contextlib

from harness import wire

OPEN_FILES = 128


def test_jobs_run_beside_more_silent_connections_than_there_are_descriptors(serve, tmp_path):
    server = serve("--data-dir", tmp_path / "journal", wrapper=["prlimit", f"-n{OPEN_FILES}"])
    early = server.rank()
    with contextlib.ExitStack() as stack:
        for _ in range(OPEN_FILES):
            stack.enter_context(wire.connect(server.address))
        server.wait_for_log("only 32 connections may wait")
        early.do("open").push([0, 1]).do("finish")  # which makes files in the journal
        late_token = server.token_for("late")
        server.rank(token=late_token).do("open").push([0]).do("finish")
        server.wait_for_state("sealed")
        server.wait_for_state("sealed", token=late_token)
    assert "Too many open files" not in server.log


def test_connections_that_have_logged_in_or_closed_leave_room_for_others(serve):
    server = serve(wrapper=["prlimit", f"-n{OPEN_FILES}"])
    with contextlib.ExitStack() as stack:
        for _ in range(OPEN_FILES // 4 + 1):
            with wire.connect(server.address) as stranger:
                stranger.sendall(b"?")
                assert wire.receive(stranger, 1)
            stack.enter_context(wire.log_in(server))
    assert "may wait" not in server.log
