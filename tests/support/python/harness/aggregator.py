"""A real `muster serve`, and the clients that a test points at it."""

import contextlib
import http.client
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import urllib.parse
from pathlib import Path
from unittest import mock

from harness.launcher import run_muster
from harness.paths import MUSTER, SCRIPTED_RANK
from harness.waiting import DEADLINE_SECONDS, wait_until, wait_until_equal


def strict_json(text):
    """Parses JSON, and refuses the NaN and Infinity that Python would accept."""

    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse)


class ScriptedRank:
    """A C rank that runs the commands it is sent. scripted_rank.c lists them."""

    def __init__(self, process):
        self.process = process

    def do(self, commands):
        """Runs commands that are separated by ";". All must succeed."""
        print(commands, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "0 \n"
        return self

    def answer(self, commands):
        """Runs commands until one fails. Returns "0", or that one's status and message."""
        print(commands, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def push(self, ids):
        """Pushes a row for each id, and waits until the aggregator has them."""
        for id_ in ids:
            self.do(f"push {id_} 0")
        return self.do("flush")


class Aggregator:
    """Runs with `directory` as its working directory and HOME, and `variables` in its environment.

    It gets --no-journal, unless `flags` have --data-dir or `default_journal` is set.
    `wrapper` is a command that ends by executing it, such as `ip netns exec NAME`. Once it serves,
    it has `address`, `http_address`, the default job's `token`, an `admin_token`, and in
    `variables` all that its address file offers to workers."""

    def __init__(
        self,
        directory,
        *flags,
        listen="127.0.0.1:0",
        http=True,
        wrapper=(),
        default_journal=False,
        **variables,
    ):
        self.directory = directory
        self.secret_file = directory / ".config/muster/secret"
        self.address = listen
        self.http_address = "127.0.0.1:0" if http else None
        self.process = None
        has_journal = default_journal or any(str(flag).startswith("--data-dir") for flag in flags)
        self._flags = flags if has_journal else ("--no-journal", *flags)
        self._wrapper = wrapper
        self._environment = {"HOME": str(directory), "XDG_CONFIG_HOME": "", "XDG_STATE_HOME": ""}
        self._environment |= variables
        self._clients = []
        self._exit_is_checked = True
        files = Path(tempfile.mkdtemp(prefix="aggregator-", dir=directory))
        self._log_file, self._address_file = files / "log", files / "address"

    def start(self, wait=True):
        """Starts the process. A second start takes the ports of the first."""
        command = [*self._wrapper, MUSTER, "serve", "--listen", self.address]
        command += ["--address-file", self._address_file]
        command += ["--http", self.http_address] if self.http_address else []
        self._address_file.unlink(missing_ok=True)  # which a killed process leaves
        with self._log_file.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, [*command, *self._flags])),
                cwd=self.directory,
                env=os.environ | self._environment,
                stderr=log,
            )
        self._exit_is_checked = False
        return self.wait_until_serving() if wait else self

    def wait_until_serving(self):
        wait_until(lambda: self._address_file.exists() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.variables = dict(line.split("=", 1) for line in self._address_file.read_text().split())
        self.address, self.token = self.variables["MUSTER_ADDRESS"], self.variables["MUSTER_TOKEN"]
        self.http_address = self.variables.get("MUSTER_HTTP_ADDRESS")
        self.admin_token = self.token_for("--admin")
        return self

    def wait_for_exit(self, status=0):
        """The process must end with `status`, in which a sanitizer's finding would show."""
        self._exit_is_checked = True
        try:
            assert self.process.wait(DEADLINE_SECONDS) == status, self.log[-5000:]
        finally:
            self.process.kill()

    def stop(self):
        """Kills the clients, and sends the aggregator SIGTERM. It must exit cleanly."""
        while self._clients:
            with contextlib.suppress(BrokenPipeError), self._clients.pop() as client:
                client.kill()
        if not self._exit_is_checked:
            self.process.terminate()
            self.wait_for_exit()

    def kill(self):
        """Ends the aggregator as a crash would. Its clients go on."""
        self.process.kill()
        self.wait_for_exit(-9)

    @property
    def log(self):
        return self._log_file.read_text()

    def wait_for_log(self, words):
        wait_until(lambda: words in self.log, lambda: f"{words!r} in {self.log}")

    def token_for(self, job):
        made = run_muster("token", job, "--secret-file", self.secret_file)
        assert made.returncode == 0, made.stderr
        return made.stdout.strip()

    @property
    def url(self):
        return f"http://{self.http_address}/"

    def request(self, target, token=None, method="GET", headers=()):
        """Returns an HTTP response, with its body as `text`."""
        connection = http.client.HTTPConnection(self.http_address, timeout=DEADLINE_SECONDS)
        authorization = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request(method, target, headers=authorization | dict(headers))
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def api(self, route, token=None, status=200, **parameters):
        """Returns the JSON API's answer, which must have `status`."""
        target = f"/api/v1/{route}?{urllib.parse.urlencode(parameters)}"
        response = self.request(target, token or self.token)
        assert response.status == status, response.text
        assert response.headers["Content-Type"] == "application/json"
        return strict_json(response.text)

    def dataset(self, name="val", **parameters):
        """What the API says of a dataset."""
        return self.api("ranks", name=name, **parameters)["dataset"]

    def wait_for_state(self, state, name="val", **parameters):
        wait_until_equal(lambda: self.dataset(name, **parameters)["state"], state)

    def command(self, *arguments, token=None):
        """Runs a `muster` command as a client of this aggregator."""
        return run_muster(*arguments, **self._client_variables(token))

    def start_client(self, *command, token=None, **variables):
        """Starts a process that is given this aggregator, with pipes for its input and output."""
        process = subprocess.Popen(
            list(map(str, command)),
            env=os.environ | self._client_variables(token) | variables,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._clients.append(process)
        return process

    def rank(self, rank=0, world_size=1, token=None, **variables):
        """Returns a ScriptedRank that has connected."""
        command = [SCRIPTED_RANK, self.address, token or self.token, rank, world_size]
        return ScriptedRank(self.start_client(*command, token=token, **variables)).do("connect")

    def run_python(self, source, token=None, **variables):
        """Runs source text, which may use `muster` and `np`, as one rank. It must succeed."""
        source = "import muster, numpy as np\n" + textwrap.dedent(source)
        process = self.start_client(sys.executable, "-c", source, token=token, **variables)
        output, _ = process.communicate(timeout=DEADLINE_SECONDS)
        assert process.returncode == 0, output

    def _client_variables(self, token):
        return {"MUSTER_ADDRESS": self.address, "MUSTER_TOKEN": token or self.token}


@contextlib.contextmanager
def aggregator_for_this_process(directory, *flags):
    """Runs an Aggregator that `muster.open` in this process uses, as do its children."""
    import muster

    aggregator = Aggregator(directory, *flags, http=False)
    try:
        with mock.patch.dict(os.environ, aggregator.start().variables):
            yield aggregator
            muster._session.current().worker.close(-1)
    finally:
        aggregator.stop()
