"""What a token lets a client do, and until when."""

import fcntl
import os
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

import muster
from harness import run_muster, wait_until
from harness.paths import MUSTER, SCRIPTED_RANK
from harness.waiting import DEADLINE_SECONDS

SECRET = Path(".config/muster/secret")


def make_token(*arguments):
    made = run_muster("token", *arguments)
    assert (made.returncode, made.stderr) == (0, "")
    return made.stdout.strip()


def login_error(server, token):
    """Why the aggregator refuses a rank. Commands and the API must be refused for that too."""
    rank = server.start_client(SCRIPTED_RANK, server.address, token, 0, 1)
    status, refusal = rank.communicate("connect\n")[0].strip().split(" ", 1)
    assert status == "-7"
    reason = server.api("jobs", token, status=401)["error"]
    assert reason in refusal
    for command in ["ls"], ["rm", "val"]:
        assert reason in server.command(*command, token=token).stderr
    assert token[-32:] not in refusal + server.log
    return reason


def seal(server, **options):
    server.rank(**options).do("open; push 0 1; push 1 1; finish; close")
    server.wait_for_state("sealed", **options)


def test_a_token_is_the_same_at_each_call_unless_it_expires(server):
    assert make_token("default") == make_token("default") == server.token
    before = time.time()
    expires_at = int(make_token("default", "--expires", "2h").split(".")[3])
    assert before + 7200 <= expires_at <= time.time() + 7201
    for arguments in ["a", "--expires=soon"], ["a", "--rotate"], ["--rotate", "--retire"], []:
        assert run_muster("token", *arguments).returncode == 2


def test_a_read_only_token_reads_and_changes_nothing(server):
    seal(server)
    token = make_token("default", "--read-only")
    assert "val" in server.command("ls", token=token).stdout
    exported = server.command("export", "val", "-", "--format=jsonl", token=token)
    assert (exported.stdout.count("\n"), exported.stderr) == (2, "")
    assert server.command("eval", "val", "mean(value)", token=token).returncode == 0
    assert server.dataset(token=token)["state"] == "sealed"
    assert "the token is read-only" in server.command("rm", "val", token=token).stderr
    source = """
        import pytest
        with pytest.raises(muster.Denied, match="read-only"):
            muster.open("val")
        worker = muster._native.WorkerHandle(0, reader=True)
        dataset = muster._native.DatasetHandle.attach(worker, "val", 0, 1)
        result = dataset.wait(60_000)
        for change in (
            lambda: result.publish("metric", 1.0),
            lambda: dataset.claim_partial(1, 60_000),
            lambda: dataset.note_partial(60_000),
        ):
            with pytest.raises(muster.Denied, match="read-only"):
                change()
    """
    server.run_python(source, token)
    assert len(server.api("datasets")["datasets"]) == 1


READER = """
import sys
from muster._native import DatasetHandle, WorkerHandle
worker = WorkerHandle(0, reader=True)
held = DatasetHandle.attach(worker, "val", 0, 1)
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("flag", ["--retain=2s", "--expire=2s"])
def test_a_read_only_client_keeps_nothing_alive_and_nobody_out(serve, flag):
    server = serve(flag, "--job-connections=1")
    rank = server.rank().do("open; push 0 1; flush")
    token = make_token("default", "--read-only")
    reader = server.start_client(sys.executable, "-c", READER, token=token)
    assert reader.stdout.readline() == "\n"
    rank.do("finish; close")
    wait_until(lambda: not server.api("datasets")["datasets"])
    server.rank().do("close")
    assert reader.poll() is None


@pytest.mark.parametrize("owner", ["default", "--admin"])
def test_an_expired_token_is_refused_with_the_time_and_the_cure(server, owner):
    token = make_token(owner, "--expires=1s")
    wait_until(lambda: server.request("/api/v1/jobs", token).status == 401)
    when = time.strftime("%F %T UTC", time.gmtime(int(token.split(".")[3])))
    reason = server.api("jobs", token, status=401)["error"]
    assert f"expired at {when}; make a new one with `muster token {owner}`" in reason
    assert reason in server.command("ls", token=token).stderr
    if owner == "default":
        assert login_error(server, token) == reason


def test_no_repr_has_the_token(server):
    source = """
        import os
        from muster._evaluator.child import Task
        session, token = muster._session.current(), os.environ["MUSTER_TOKEN"]
        task = Task("address", token, ("val", 0, 1), "metric", 1.0)
        shown = repr((vars(session), muster._session.served.find_credentials(), task))
        assert "Login(" in shown and token[-20:] not in shown
    """
    server.run_python(source)


def test_a_token_of_release_0_1_0_gets_its_upgrade_step(server):
    token = "default." + "5a" * 16
    assert "0.1.0" in login_error(server, token)
    source = """
        import pytest
        with pytest.raises(muster.Denied, match="0.1.0.*`muster token JOB`"):
            muster.open("val")
    """
    server.run_python(source, token)


def test_a_rotation_stops_no_job_and_a_retirement_ends_the_old_tokens(serve):
    server = serve()
    old = server.token
    rank = server.rank().do("open; push 0 1")
    SECRET.chmod(0o400)
    make_token("--rotate")
    new = make_token("default")
    other = server.rank(token=make_token("other")).do("open; push 0 1")
    assert SECRET.stat().st_mode & 0o777 == 0o400
    assert server.wait_until_serving().token == new != old
    rank.do("push 1 1; flush")
    server.wait_for_log("old secret")
    assert server.api("totals")["old_secret_uses"] > 0

    assert "Retired 1 old secret," in make_token("--retire")
    assert "retired" in login_error(server, old)
    assert "secret has been retired" in rank.answer("flush")
    other.do("push 1 1; finish; close")
    assert server.dataset()["rows_received"] == 2
    assert "no old secret" in make_token("--retire")
    assert not any(line in server.log for line in SECRET.read_text().split())


def test_a_token_made_right_after_a_rotation_works_at_once(server):
    for _ in range(7):
        make_token("--rotate")
        server.api("jobs", make_token("--admin"))
        make_token("--retire")
        make_token("--rotate")
        assert server.command("ls", token=make_token("default")).returncode == 0


def test_the_secret_file_may_be_swapped_as_kubernetes_does_and_may_break(serve):
    def publish(version, text):
        Path(version).mkdir()
        Path(version, "secret").write_bytes(text)
        Path(version, "secret").chmod(0o600)
        os.symlink(version, "..data_tmp")
        os.rename("..data_tmp", "..data")

    old, new = b"a secret from 0.1.0, with spaces", b"0123456789abcdef0123"
    publish("v1", old)
    SECRET.parent.mkdir(parents=True)
    SECRET.symlink_to(Path("..data/secret").absolute())
    server = serve()
    first = server.token
    publish("v2", b"\xef\xbb\xbf# the first one signs\r\n\r\n %s \r\n%s\r\n\r\n" % (new, old))
    second = make_token("default")
    for version, text, cause in ("v3", b"", "shorter"), ("v4", b"\xff\xfea\0", "UTF-16"):
        for token in first, second:
            server.api("jobs", token)
        publish(version, text)
        server.api("jobs", first)
        assert server.log.count(cause) == 1
    Path("v4/secret").unlink()
    server.api("jobs", first)
    assert "there is no file" in server.log
    publish("v5", new)
    assert make_token("default") == second
    server.api("jobs", first, status=401)
    make_token("--rotate")
    assert SECRET.is_symlink()


def test_a_rotation_keeps_the_files_owner_and_has_limits():
    make = ["token", "--secret-file=secret", "--rotate"]
    assert "cannot find secret" in run_muster(*make).stderr
    Path("secret").write_text("a long enough secret")
    Path("secret").chmod(0o600)
    owner = (12345, 54321) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown("secret", *owner)
    folder = os.open(".", os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    assert "try again" in run_muster(*make).stderr
    os.close(folder)
    assert [run_muster(*make).returncode for _ in range(7)] == [0] * 7
    assert "first run `muster token --retire`" in run_muster(*make).stderr
    assert (Path("secret").stat().st_uid, Path("secret").stat().st_gid) == owner
    assert Path("secret").read_text().splitlines()[7:] == ["a long enough secret"]


def test_a_rotation_and_a_retirement_keep_the_files_comments():
    old = "a long enough secret"
    secret = Path("secret")
    secret.write_bytes(f"\ufeff# ask the storage team\r\n\r\n{old}\r\n# end".encode())
    secret.chmod(0o600)
    make_token("--secret-file=secret", "--rotate")
    new, rest = secret.read_text().split("\n", 1)
    assert rest == f"# ask the storage team\n\n{old}\n# end\n"
    make_token("--secret-file=secret", "--retire")
    assert secret.read_text() == f"{new}\n# ask the storage team\n\n# end\n"
    secret.write_text(full := f"{old}\n".ljust(4096, "#"))
    refused = run_muster("token", "--secret-file=secret", "--rotate")
    assert "shorten its comments" in refused.stderr
    assert secret.read_text() == full


def test_a_comment_after_a_generated_secret_does_not_retire_it(server):
    SECRET.write_text(SECRET.read_text().strip() + "  # made in January\r\n")
    assert make_token("default") == server.token
    server.api("jobs")


def test_logins_go_on_while_the_secrets_change(server):
    def log_in():
        while not has_ended.is_set():
            server.rank().do("close")
            server.api("jobs")

    first = SECRET.read_text()
    has_ended = threading.Event()
    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(log_in) for _ in range(3)]
        try:
            for number in range(20):
                Path("draft").touch(0o600)
                Path("draft").write_text(f"the secret of round {number}\n{first}")
                Path("draft").rename(SECRET)
                server.rank(token=make_token("other")).do("close")
        finally:
            has_ended.set()
    for client in clients:
        client.result()


def test_a_pass_whose_token_is_retired_says_where_its_rows_are(serve):
    server = serve("--lease=3s")
    source = f"""
        import subprocess
        dataset = muster.open("val", save="val.jsonl")
        dataset.push(id=np.arange(3))
        dataset.flush()
        for edit in "--rotate", "--retire":
            subprocess.run([{str(MUSTER)!r}, "token", edit], check=True)
        with dataset:
            while True:
                dataset.flush()
    """
    script = "import muster, numpy as np\n" + textwrap.dedent(source)
    job = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | server.variables,
        capture_output=True,
        text=True,
        timeout=DEADLINE_SECONDS,
    )
    assert job.returncode == 1
    assert "muster.Denied" in job.stderr
    assert "are on the aggregator, for `muster export --partial`" in job.stderr
    server.wait_until_serving().wait_for_state("failed")
    token = make_token("default", "--read-only")
    exported = server.command("export", "val", "-", "--format=jsonl", "--partial", token=token)
    assert exported.stdout.count("\n") == 3


def test_a_token_works_as_editors_and_shells_leave_it(server):
    token, address = server.token, server.address
    forms = [
        f"\ufeff{token}\r\n\r\n",
        f'\n  "{token}" \n',
        f"\u201c{token}\u201d\u00a0\u200b",
        f"# was: {make_token('other')}\rexport MUSTER_TOKEN='{token}'\r",
        f"MUSTER_ADDRESS={address}\r\nMUSTER_TOKEN={token}\r\n",
    ]
    for form in forms:
        Path("token").write_bytes(form.encode())
        for variables in {"MUSTER_TOKEN": form}, {"MUSTER_TOKEN_FILE": "token\r"}:
            done = run_muster("ls", MUSTER_ADDRESS=f'"{address}"\r', **variables)
            assert (done.returncode, done.stderr) == (0, "")
        server.rank(token=form.replace("\r", "\n")).do("close")


def test_a_misplaced_token_or_secret_gets_the_cause_and_is_never_quoted(server):
    token, secret = server.token, SECRET.read_text().strip()
    files = {
        "is empty": b"\r\n",
        "UTF-16": token.encode("utf-16"),
        "several tokens": f"{token}\n{make_token('other')}".encode(),
        "cut off": f"{token[:70]}\n{token[70:]}".encode(),
        "the aggregator's secret": secret.encode(),
        "0.1.0": f"MUSTER_ADDRESS={'h' * 50}:1\nMUSTER_TOKEN=a.{'5a' * 16}".encode(),
    }
    cases = [
        ("belongs in MUSTER_TOKEN_FILE", {"MUSTER_TOKEN": "/run/token"}),
        ("a token's form", {"MUSTER_TOKEN": server.address}),
    ]
    for number, (cause, content) in enumerate(files.items()):
        Path(f"file{number}").write_bytes(content)
        cases.append((cause, {"MUSTER_TOKEN_FILE": f"file{number}"}))
    for value in token, secret:
        cases.append(("takes the path", {"MUSTER_TOKEN_FILE": value}))
        cases.append(("HOST:PORT", {"MUSTER_ADDRESS": value, "MUSTER_TOKEN": token}))
    for cause, variables in cases:
        variables = {"MUSTER_ADDRESS": server.address, "MUSTER_TOKEN": ""} | variables
        with mock.patch.dict(os.environ, variables), pytest.raises(muster.Error) as refusal:
            muster.open("val")
        for message in run_muster("ls", **variables).stderr, str(refusal.value):
            assert cause in message
            assert token[-20:] not in message
            assert secret[:20] not in message
    for arguments in ["--secret-file", secret], [f"--token={token}"], [f"-t{token}"], [token]:
        done = server.command("stats", *arguments)
        assert done.returncode != 0
        assert token[-64:-44] not in done.stderr
        assert secret[:20] not in done.stderr
