"""Where files go: directories, names that cannot be taken, and file systems that lack a call."""

import fcntl
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import safetensors.numpy

import muster
from harness import BUILD, MUSTER

ROWS = '"id"\n0\n1\n'
LIMITED_MOUNT = {"LD_PRELOAD": str(BUILD / "tests/limited_mount.so")}

# Saves to argv[1] by `save=`, `table.save` and `muster export`, and prints what came of each.
THREE_WAYS = f"""
    import subprocess, sys
    def by_open(path):
        with muster.open("a", save=path) as out:
            out.push(id=[0, 1], x=[2, 3])
        out.result()
    def by_table(path):
        rows.table().save(path)
    def by_export(path):
        done = subprocess.run([{str(MUSTER)!r}, "export", "rows", path], capture_output=True)
        if done.returncode:
            raise muster.Invalid(done.stderr.decode().strip())
    with muster.open("rows") as out:
        out.push(id=[0, 1], x=[2, 3])
    rows = out.result()
    for save in by_open, by_table, by_export:
        try:
            save(sys.argv[1].format(save.__name__))
            print("saved")
        except muster.Error as error:
            print(type(error).__name__, error)
"""


@pytest.fixture
def three_ways(launch):
    def run(path, *under, **variables):
        command = *under, sys.executable, launch.script(THREE_WAYS), path
        lines = launch.run(MUSTER, "run", "-n", 1, "--", *command, **variables).stdout.splitlines()
        assert len(lines) == 3
        return lines

    return run


def save_pass(name, path, ids=(0, 1)):
    with muster.open(name, save=path) as out:
        out.push(id=list(ids))
    return out


def files(directory="."):
    return {path.name: path.read_text() for path in Path(directory).iterdir() if path.is_file()}


def test_directories_are_made_with_the_usual_mode(three_ways):
    assert three_ways("{}/new/t.csv") == ["saved"] * 3
    assert [path.read_text() for path in Path().glob("*/new/*")] == ['"id","x"\n0,2\n1,3\n'] * 3
    os.mkdir("usual")
    assert os.stat("by_open/new").st_mode == os.stat("usual").st_mode


@pytest.mark.parametrize("fails", ["link", "tmpfile", "seek", "link tmpfile seek"])
def test_a_mount_that_lacks_what_a_save_can_do_without_gets_its_file(three_ways, fails):
    Path("mount.fails").write_text(fails)
    assert three_ways("mount/{}.safetensors", **LIMITED_MOUNT) == ["saved"] * 3
    saved = [safetensors.numpy.load_file(path) for path in Path("mount").iterdir()]
    assert [(each["id"].tolist(), each["x"].tolist()) for each in saved] == [([0, 1], [2, 3])] * 3


@pytest.mark.parametrize(
    ("fails", "words"),
    [("rename", "cannot be renamed"), ("replace", "cannot be renamed"), ("close", "quota")],
)
def test_a_mount_that_cannot_replace_a_file_is_refused_at_once(three_ways, fails, words):
    os.mkdir("mount")
    Path("mount/t.csv").write_text("old")
    Path("mount.fails").write_text(fails)
    for line in three_ways("mount/t.csv", **LIMITED_MOUNT):
        assert line.startswith("Invalid") and words in line and "t.csv" in line
    assert files("mount") == {"t.csv": "old"}


@pytest.mark.skipif(os.geteuid() != 0, reason="mounts and other users' files need root")
@pytest.mark.parametrize("kind", ["mounted", "another user's"])
def test_a_file_that_cannot_be_replaced_is_refused_at_once(three_ways, kind):
    os.mkdir("shared")
    Path("shared/t.csv").write_text("old")
    if kind == "mounted":
        bind = 'mount --bind shared/t.csv shared/t.csv && exec "$@"'
        under = "unshare", "--mount", "sh", "-c", bind, "sh"
    else:
        for path, mode in ("shared", 0o1777), ("shared/t.csv", 0o666):
            os.chown(path, 1234, 1234)
            os.chmod(path, mode)
        under = "setpriv", "--bounding-set=-fowner"
    for line in three_ways("shared/t.csv", *under):
        assert line.startswith("Invalid") and kind in line
    assert files("shared") == {"t.csv": "old"}


@pytest.mark.parametrize(
    ("fails", "words", "whole"),
    [
        ("sync", "cannot sync the file: Input/output error", None),
        ("close", "cannot close the file: Disk quota exceeded", None),
        ("directory-sync", "its directory cannot be synced", "t.csv"),
        ("rename", "the rows are kept in .*/mount/unsaved-[0-9a-f]{8}-t.csv;", "unsaved-*-t.csv"),
    ],
)
def test_a_failure_that_begins_during_the_pass_is_reported(launch, fails, words, whole):
    source = """
        import sys
        with muster.open("test", save="mount/t.csv") as out:
            out.push(id=[0, 1])
            with open("mount.fails", "w") as file:
                file.write(sys.argv[1])
    """
    done = launch.python(source, fails, status=1, TMPDIR=os.getcwd(), **LIMITED_MOUNT)
    assert re.search(words, done.stderr)
    assert not list(Path("mount").glob(".*"))
    assert Path("mount/t.csv").exists() == (whole == "t.csv")
    assert not whole or [path.read_text() for path in Path("mount").glob(whole)] == [ROWS]


def test_a_draft_whose_name_is_taken_is_kept_and_named(launch):
    source = """
        import os, sys
        with muster.open("test", save=sys.argv[1]) as out:
            out.push(id=[0, 1])
            os.mkdir(sys.argv[1])
    """
    done = launch.python(source, "é" * 125 + ".csv", status=1)
    (kept,) = Path().glob("unsaved-*.csv")
    assert kept.read_text() == ROWS and str(kept.absolute()) in done.stderr


def test_parts_that_cannot_take_their_name_are_kept_and_named(launch):
    source = """
        import subprocess, sys
        with muster.open("test") as out:
            command = [sys.argv[1], "export", "test", "mount/t.csv", "--part-rows=9"]
            export = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
            assert "still waiting" in export.stderr.readline()
            with open("mount.fails", "w") as file:
                file.write("rename")
            out.push(id=[0, 1])
        print(export.stderr.read())
        assert export.wait() == 1
    """
    done = launch.ranks(1, source, MUSTER, **LIMITED_MOUNT)
    (kept,) = Path("mount").iterdir()
    assert files(kept) == {"part-00000.csv": ROWS} and f"kept in {kept.absolute()};" in done.stdout


def test_the_file_goes_where_its_path_led_at_the_open(monkeypatch):
    home = Path.cwd()
    os.makedirs("work/here")
    monkeypatch.chdir("work/here")
    with muster.open("test", save="out/t.csv") as out:
        out.push(id=[0, 1])
        shutil.rmtree(home / "work")
    table = out.result().table()
    assert files(home / "work/here/out") == {"t.csv": ROWS}
    table.save(home / "t.csv")
    assert (home / "t.csv").read_text() == ROWS
    with pytest.raises(muster.Invalid, match="working directory is gone"):
        muster.open("test", save="t.csv")


def test_a_dataset_replaces_its_own_file_and_moves_another_s_aside():
    for epoch in range(3):
        save_pass("val/a", "out/t.csv", [epoch]).result()
        save_pass("test", "out/t.csv", [10 + epoch]).result()
    assert files("out") == {"t.csv": '"id"\n12\n', "t-val_a.csv": '"id"\n2\n'}


# Saves the number argv[1] to mount/t.csv, as each of the datasets that follow it.
SAVE_AS_EACH = """
    import sys
    for name in sys.argv[2:]:
        with muster.open(name, save="mount/t.csv") as out:
            out.push(id=[int(sys.argv[1])])
        out.result()
"""


@pytest.fixture
def attributes():
    Path("probe").touch()
    try:
        os.setxattr("probe", "user.probe", b"")
    except OSError:
        pytest.skip("the temporary directory has no extended attributes")


def test_runs_keep_each_other_s_datasets_and_replace_their_own(launch, attributes):
    for arguments in [(1, "val"), (2, "test")]:
        assert launch.python(SAVE_AS_EACH, *arguments).stderr == ""
    assert files("mount") == {"t-val.csv": '"id"\n1\n', "t.csv": '"id"\n2\n'}
    assert launch.python(SAVE_AS_EACH, 3, "val", "test").stderr == ""
    assert files("mount") == {"t-val.csv": '"id"\n3\n', "t.csv": '"id"\n3\n'}


def test_a_process_knows_its_files_on_a_mount_with_no_attributes(launch):
    Path("mount.fails").write_text("attribute")
    assert launch.python(SAVE_AS_EACH, 1, *["val", "test"] * 2, **LIMITED_MOUNT).stderr == ""
    assert set(files("mount")) == {"t-val.csv", "t.csv"}
    assert "user.muster.origin" not in os.listxattr("mount/t.csv")


def test_ranks_that_save_their_own_rows_to_one_path_at_once_keep_them_all(launch, attributes):
    source = """
        import os
        from muster import adapter
        rank = int(os.environ["RANK"])
        for turn in range(20):
            with muster.open("barrier") as out:
                out.push(id=[rank])
            out.result()
            with adapter.open_among(1, "val", stage="test", save=f"out/{turn}/t.csv") as out:
                out.push(id=[rank])
            out.result()
    """
    assert launch.ranks(4, source).stderr == ""
    for turn in range(20):
        assert sorted(files(f"out/{turn}").values()) == [f'"id"\n{rank}\n' for rank in range(4)]


def test_a_saved_file_that_the_program_has_renamed_is_left_alone():
    save_pass("val", "out/t.csv").result()
    os.rename("out/t.csv", "out/t-val.csv")
    for name in "val", "test", "val":
        save_pass(name, "out/t.csv", [5]).result()
    assert files("out")["t-val.csv"] == ROWS


def test_a_directory_that_another_program_has_locked_gets_its_file(monkeypatch):
    monkeypatch.setattr("muster._files.owners._LOCK_SECONDS", 0.05)
    os.mkdir("out")
    directory = os.open("out", os.O_RDONLY)
    fcntl.flock(directory, fcntl.LOCK_EX)
    save_pass("val", "out/t.csv").result()
    os.close(directory)
    assert files("out") == {"t.csv": ROWS}


def test_a_link_to_a_pipe_or_an_open_descriptor_is_refused_and_left_as_it_is():
    os.mkfifo("pipe")
    with open("log", "w") as log:
        for target, words in ("pipe", "a pipe"), (f"/dev/fd/{log.fileno()}", "open descriptor"):
            os.symlink(target, "t.csv")
            with pytest.raises(muster.Invalid, match=words):
                muster.open("test", save="t.csv")
            os.unlink("t.csv")
    assert Path("pipe").is_fifo()


def test_a_file_that_moves_aside_replaces_no_other(capfd):
    os.mkdir("out")
    Path("out/t-val.csv").write_text("mine")
    for out in [save_pass("val", "out/t.csv"), save_pass("test", "out/t.csv", [5])]:
        out.result()
    assert files("out") == {"t.csv": '"id"\n5\n', "t-val.csv": "mine", "t-val-2.csv": ROWS}
    assert "t-val-2.csv" in capfd.readouterr().err


def test_a_file_that_the_program_has_rewritten_is_replaced():
    save_pass("val", "out/t.csv").result()
    Path("out/t.csv").write_text("used")
    save_pass("test", "out/t.csv").result()
    assert files("out") == {"t.csv": ROWS}
