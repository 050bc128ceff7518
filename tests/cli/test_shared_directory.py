"""A data directory that other users can write to."""

import os
from pathlib import Path

import pytest

from harness import run_muster

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="another user's files need root")

STRANGER = 4203


def test_a_journal_that_has_changed_hands_opens_whole_and_goes_on(serve):
    server = serve("--data-dir", "data")
    rank = server.rank().do("open").push(range(3))
    server.kill()
    for path in Path("data"), *Path("data").iterdir():  # as Kubernetes' fsGroup leaves them
        os.chown(path, STRANGER, 0)
        path.chmod(0o2777 if path.is_dir() else 0o660)
    server.start()
    rank.push(range(3, 5)).do("finish")
    assert "val, step 0, generation 1: 5 rows" in server.command("eval", "val").stdout


def test_another_user_s_journal_in_a_public_directory_is_refused(serve):
    serve("--data-dir", "data").stop()
    os.chown("data/format", STRANGER, STRANGER)
    os.chmod("data", 0o1777)
    refused = run_muster("serve", "--data-dir", "data", "--listen", "127.0.0.1:0")
    assert refused.returncode == 1
    assert "data/format belongs to another user" in refused.stderr


@pytest.mark.parametrize("kind", ["file", "link"])
def test_no_rows_go_to_a_name_that_another_user_has_taken(serve, kind):
    first = serve("--data-dir", "first")
    first.rank().do("open").push(range(3))
    names = [path.name for path in Path("first").glob("*.rows")]
    assert len(names) == 1
    server = serve("--data-dir", "data")
    Path("target").touch()
    planted = Path("data", names[0])
    planted.touch() if kind == "file" else planted.symlink_to("../target")
    os.lchown(planted, STRANGER, STRANGER)
    with pytest.raises(AssertionError, match=r"another user|symbolic link"):
        server.rank().do("open").push(range(3))
    assert planted.stat().st_size == 0
