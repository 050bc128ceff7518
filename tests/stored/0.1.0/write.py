"""Wrote this folder's files, with a build of release 0.1.0. They are never written again.

    sudo unshare --uts --mount python tests/stored/0.1.0/write.py BUILD_DIRECTORY

The namespaces keep the machine's name and paths out of the journal, which holds tracebacks.
"""

import contextlib
import json
import os
import runpy
import shutil
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORK = Path("/srv")
MUSTER = WORK / "bin/muster"
JOBS = ("whole", "failing", "overdue", "lost", "resumed", "named", "alive")
FINISHING = ("columns", "metrics", "keys", "failures", "lost_rank")
RELAUNCHING = ("first_launch", "second_launch", "replaced_rank", "replacing_rank")
TIMEOUT = 300


def enter_neutral_directory(build):
    socket.sethostname("node")
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", WORK], check=True)
    for folder in ("bin", "lib", "python"):
        shutil.copytree(build / folder, WORK / folder)
    shutil.copy(HERE / "jobs.py", WORK)
    os.chdir(WORK)
    os.environ["PYTHONPATH"] = str(WORK / "python")
    Path("secret").write_text("the secret of the stored journals, which guards nothing\n")
    Path("secret").chmod(0o600)


@contextlib.contextmanager
def aggregator(*flags):
    """Yields the variables of its address file, and then kills it."""
    address = Path("address")
    address.unlink(missing_ok=True)
    command = [MUSTER, "serve", "--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--keep=all"]
    with subprocess.Popen(
        [*command, "--secret-file=secret", "--address-file=address", *flags]
    ) as p:
        try:
            deadline = time.monotonic() + TIMEOUT
            while not address.exists():
                assert p.poll() is None and time.monotonic() < deadline
                time.sleep(0.01)
            yield dict(line.split("=") for line in address.read_text().split())
        finally:
            p.kill()


def token(job):
    command = [MUSTER, "token", "--secret-file=secret", job]
    return subprocess.check_output(command, text=True).strip()


def write_journal():
    with aggregator("--data-dir=journal", "--lease=5") as variables:
        environment = os.environ | variables | {f"TOKEN_OF_{job}": token(job) for job in JOBS}
        for function in FINISHING + RELAUNCHING:
            subprocess.run([sys.executable, "jobs.py", function], env=environment, check=True)
        command, pipe = [sys.executable, "jobs.py", "alive"], subprocess.PIPE
        alive = subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe)
        assert alive.stdout.readline()
    alive.communicate()
    shutil.copytree("journal", HERE / "journal")
    shutil.copy("pushed.jsonl", HERE)


def write_answers():
    reader = runpy.run_path(HERE.parent / "answers.py")["Reader"]
    with aggregator("--data-dir=journal", "--lease=3600") as variables:
        answers = reader(MUSTER, variables, "secret").collect()
    lines = (f"{json.dumps(title)}: {json.dumps(answer)}" for title, answer in answers.items())
    (HERE / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def first_message(*command):
    """The first message that the command sends to an aggregator, with its header and padding."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        environment = os.environ | {"MUSTER_ADDRESS": address, "MUSTER_TOKEN": token("default")}
        with subprocess.Popen(command, env=environment) as client, listener.accept()[0] as peer:
            header = peer.recv(16, socket.MSG_WAITALL)
            (size,) = struct.unpack("<8xQ", header)
            body = peer.recv(size + -size % 8, socket.MSG_WAITALL)
            client.kill()
    return header + body


def main():
    enter_neutral_directory(Path(sys.argv[1]))
    write_journal()
    write_answers()
    worker = (sys.executable, "-c", "import muster; muster.open('val')")
    (HERE / "hello.bin").write_bytes(first_message(*worker))
    (HERE / "question.bin").write_bytes(first_message(MUSTER, "ls"))
    shutil.copy("secret", HERE)


if __name__ == "__main__":
    main()
