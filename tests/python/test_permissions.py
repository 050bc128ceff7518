"""Who can read the files that Muster writes, as real other users find it."""

import errno
import itertools
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import muster
from harness import BUILD, MUSTER, wait_until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="acting as other users needs root")

OWNER, GUEST, STRANGER = 4201, 4202, 4203
TEAM, CROWD, GUESTS = 4211, 4212, 4213
# Each is a user and their groups. Group 0 is the writer's.
PEOPLE = {
    "owner": (OWNER, [OWNER]),
    "guest": (GUEST, [GUEST]),
    "team": (STRANGER, [TEAM]),
    "crowd": (STRANGER, [CROWD]),
    "guests": (STRANGER, [GUESTS]),
    "guests in the crowd": (STRANGER, [GUESTS, CROWD]),
    "writer's group": (STRANGER, [0]),
    "stranger": (STRANGER, [STRANGER]),
}
WITHOUT_CHOWN = "setpriv", "--bounding-set=-chown", "--clear-groups"
LIMITED_MOUNT = {"LD_PRELOAD": str(BUILD / "tests/limited_mount.so")}

# Saves to each path of argv, in the way that its name begins with. Prints each refusal.
SAVE = f"""
    import os, subprocess, sys
    os.umask(0o022)
    with muster.open("rows") as out:
        out.push(id=[0, 1])
    table = out.result().table()
    for path in sys.argv[1:]:
        way = os.path.basename(path).split("-")[0]
        try:
            if way == "table":
                table.save(path)
            elif way in ("open", "abort"):
                with muster.open("saved", save=path) as out:
                    out.push(id=[0, 1])
                    if way == "abort":
                        out.abort("on purpose")
                if way == "open":
                    out.result()
            else:
                flags = ["--part-rows", "1"] * (way == "parts")
                command = [{str(MUSTER)!r}, "export", "rows", path, *flags]
                print(subprocess.run(command, capture_output=True, text=True).stderr, end="")
        except muster.Invalid as error:
            print(error)
"""
WAYS = "table", "open", "export"


@pytest.fixture
def save(launch, tmp_path):
    tmp_path.chmod(0o755)

    def run(*paths, under=(), status=0, **variables):
        command = *under, sys.executable, launch.script(SAVE), *paths
        variables["MUSTER_PYTHON"] = sys.executable
        return launch.run(
            MUSTER, "run", "-n", 1, "--", *command, status=status, **variables
        ).stdout.splitlines()

    return run


def readers(path):
    def can_read(user, groups):
        command = ["test", "-r", path]
        return not subprocess.run(
            command, user=user, group=groups[0], extra_groups=groups
        ).returncode

    return {name for name, person in PEOPLE.items() if can_read(*person)}


def set_acl(path, kind="access", *, users=(), group=0, groups=(), other=0):
    """`users` and `groups` have pairs of an id and its rights."""
    entries = [(1, 7, -1), *((2, rights, user) for user, rights in users), (4, group, -1)]
    entries += [*((8, rights, each) for each, rights in groups), (16, 7, -1), (32, other, -1)]
    value = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, f"system.posix_acl_{kind}", value)
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            pytest.skip("the temporary directory has no POSIX ACLs")
        raise


def make_old(path, mode=0o640, **acl):
    """Makes a file of OWNER and TEAM, with that mode or ACL and nothing inherited."""
    Path(path).write_text("old")
    os.chown(path, OWNER, TEAM)
    set_acl(path, **acl)
    if not acl:
        os.removexattr(path, "system.posix_acl_access")
        os.chmod(path, mode)
    return path


def make_generous_directory(name):
    """Makes a directory whose new files CROWD and GUEST can read."""
    os.mkdir(name)
    os.chown(name, 0, CROWD)
    os.chmod(name, 0o2755)
    set_acl(name, "default", users=[(GUEST, 5)], group=5)


def permissions(path):
    status = os.stat(path)
    acls = {name: os.getxattr(path, name) for name in os.listxattr(path) if "posix_acl" in name}
    return status.st_uid, status.st_gid, status.st_mode, acls


OLD_FILES = [
    {"mode": 0o600},
    {"mode": 0o640},
    {"mode": 0o604},
    {"mode": 0o644},
    {"users": [(GUEST, 4)]},
    {"group": 4, "groups": [(GUESTS, 4)]},
    {"group": 4, "groups": [(GUESTS, 0)], "other": 4},
    {"users": [(GUEST, 0)], "other": 4},
]


def make_each_old(directory, ways=WAYS):
    make_generous_directory(directory)
    pairs = itertools.product(ways, enumerate(OLD_FILES))
    return [make_old(f"{directory}/{way}-{number}.csv", **old) for way, (number, old) in pairs]


@pytest.mark.parametrize("fails", ["", "tmpfile", "link"])
def test_a_replaced_file_keeps_its_owner_group_mode_and_acl(save, fails):
    paths = make_each_old("mount")
    for way, suffix in itertools.product(WAYS, ["jsonl", "parquet", "arrow", "safetensors"]):
        paths.append(make_old(f"mount/{way}-x.{suffix}", users=[(STRANGER, 4)]))
    before = list(map(permissions, paths))
    Path("mount.fails").write_text(fails)
    assert save(*paths, **LIMITED_MOUNT) == []
    assert all(Path(path).read_bytes() != b"old" for path in paths)
    assert list(map(permissions, paths)) == before


def test_a_file_whose_group_cannot_be_kept_gains_no_reader(save):
    paths = make_each_old("shared", ["table", "export"])
    before = list(map(readers, paths))
    assert save(*paths, under=WITHOUT_CHOWN) == []
    assert {Path(path).read_text() for path in paths} == {'"id"\n0\n1\n'}
    after = list(map(readers, paths))
    assert [now - earlier for now, earlier in zip(after, before, strict=True)] == [set()] * 16
    assert after[3:6] == [set(PEOPLE), {"guest"}, {"guests", "guests in the crowd"}]


def test_a_user_namespace_that_hides_owners_adds_no_reader(save):
    hiding = "unshare", "--user", "--map-root-user"
    if subprocess.run([*hiding, "true"]).returncode:
        pytest.skip("this machine allows no user namespace")
    paths = make_each_old("shared", ["table"])
    before = list(map(readers, paths))
    os.mkdir("public")
    os.chmod("public", 0o1777)
    os.chown("public", OWNER, OWNER)
    os.symlink("../victim.csv", "public/table-link.csv")
    os.lchown("public/table-link.csv", STRANGER, STRANGER)
    refusals = save(*paths, "public/table-link.csv", under=hiding)
    assert {Path(path).read_text() for path in paths} == {'"id"\n0\n1\n'}
    after = list(map(readers, paths))
    assert [now - earlier for now, earlier in zip(after, before, strict=True)] == [set()] * 8
    assert after[3] == set(PEOPLE)
    assert ["another user's link" in line for line in refusals] == [True]


def test_a_new_file_is_like_any_other_in_its_directory(save):
    make_generous_directory("shared")
    for directory, expected in (
        (".", set(PEOPLE)),
        ("shared", {"guest", "crowd", "guests in the crowd"}),
    ):
        paths = [f"{directory}/{way}-new.csv" for way in (*WAYS, "parts")]
        assert save(*paths) == []
        paths[-1] += "/part-00001.csv"
        assert list(map(readers, paths)) == [expected] * 4


def test_a_draft_is_private_until_it_has_its_permissions(save):
    make_generous_directory("mount")
    paths = [make_old(f"mount/{way}-t.csv") for way in WAYS]
    Path("mount.fails").write_text("tmpfile chmod")
    assert save(*paths, **LIMITED_MOUNT) == []
    assert list(map(readers, paths)) == [set()] * 3


def test_a_file_that_is_restricted_during_a_save_stays_so(launch, tmp_path):
    tmp_path.chmod(0o755)
    make_generous_directory("mount")
    path = make_old("mount/table-t.csv")
    Path("mount.fails").write_text("tmpfile stall")
    process = launch.start(sys.executable, launch.script(SAVE), path, **LIMITED_MOUNT)
    wait_until(Path("stalled").exists)
    assert [readers(draft) for draft in Path("mount").glob(".muster-*")] == [{"owner", "team"}]
    os.chmod(path, 0o600)
    Path("mount.fails").unlink()
    wait_until(lambda: process.poll() is not None)
    assert (Path(path).read_text(), readers(path)) == ('"id"\n0\n1\n', {"owner"})


def test_links_stay_and_add_no_reader(save):
    os.symlink(make_old("target.csv"), "table-soft.csv")
    os.link(make_old("other-name.csv"), "table-hard.csv")
    assert save("table-soft.csv", "table-hard.csv") == []
    assert os.readlink("table-soft.csv") == "target.csv"
    assert Path("target.csv").read_text() != Path("other-name.csv").read_text() == "old"
    assert readers("target.csv") == readers("table-hard.csv") == {"owner", "team"}


def test_parts_are_no_more_readable_than_any_earlier_part(save):
    make_generous_directory("shared")
    os.mkdir("shared/parts-t.csv")
    os.chown("shared/parts-t.csv", OWNER, GUESTS)
    set_acl("shared/parts-t.csv", group=5, users=[(GUEST, 7)], other=5)
    make_old("shared/parts-t.csv/part-00000.csv", 0o644)
    make_old("shared/parts-t.csv/part-00007.csv", 0o640)
    before = permissions("shared/parts-t.csv")
    assert save("shared/parts-t.csv") == []
    assert permissions("shared/parts-t.csv") == before
    assert list(map(readers, Path("shared/parts-t.csv").iterdir())) == [{"owner", "team"}] * 2


def test_a_partial_file_is_no_more_readable_than_the_whole_one(save):
    paths = make_each_old("shared", ["abort"])
    os.mkdir("private", 0o700)
    os.symlink(make_old("private/t.csv", 0o644), "abort-link.csv")
    save(*paths, "abort-link.csv", status=1)
    partial = [permissions(path.replace(".csv", ".partial.csv")) for path in paths]
    assert partial == list(map(permissions, paths))
    assert Path("abort-link.partial.csv").exists() and not readers("abort-link.partial.csv")


def test_a_file_that_is_moved_aside_keeps_its_readers(tmp_path):
    tmp_path.chmod(0o755)
    make_generous_directory("shared")
    make_old("shared/t.csv")
    for name in "first", "second":
        with muster.open(name, save="shared/t.csv") as out:
            out.push(id=[0])
        out.result()
    assert readers("shared/t.csv") == readers("shared/t-first.csv") == {"owner", "team"}


def test_what_another_user_has_put_in_a_public_directory_is_not_trusted(save):
    os.mkdir("public")
    os.chmod("public", 0o1777)
    Path("victim").write_text("mine")
    os.mkfifo("public/export-pipe.csv")
    refused = ["public/export-pipe.csv", *(f"public/{way}-link.csv" for way in WAYS)]
    for link in refused[1:]:
        os.symlink("../victim", link)
    for path in refused:
        os.lchown(path, STRANGER, STRANGER)
    replaced = [make_old(f"public/{way}-file.csv", 0o666) for way in WAYS]
    refusals = save(*refused, *replaced)
    assert ["another user's link or pipe" in line for line in refusals] == [True] * 4
    assert Path("victim").read_text() == "mine"
    assert list(map(readers, replaced)) == [set()] * 3


def test_a_worker_leaves_no_note_in_another_user_s_folder(launch):
    source = f"""
        import os
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context
        from muster._session.served import notes_folder
        def task():
            with muster.open("test", save="t.csv", ranks=1) as out:
                out.push(id=[0])
                notes = os.listdir(folder)
            out.result()
            return notes
        with muster.serve():
            folder = notes_folder(os.environ["MUSTER_TOKEN"])
            folder.mkdir()
            for user in 0, {STRANGER}:
                os.chown(folder, user, user)
                with ProcessPoolExecutor(1, get_context("fork")) as pool:
                    print(len(pool.submit(task).result()))
    """
    assert launch.python(source).stdout.split() == ["1", "0"]
