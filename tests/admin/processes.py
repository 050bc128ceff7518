"""Real aggregators and ranks. TESTED_AGGREGATOR names another build of `muster` to run."""

import http.client
import json
import os
import subprocess
import sys
import textwrap
import time
import urllib.parse
from pathlib import Path

BUILD = Path(__file__).parents[2] / "build"
MUSTER = os.environ.get("TESTED_AGGREGATOR", str(BUILD / "bin" / "muster"))
PATIENCE = 120


def eventually(look):
    """Returns the first answer that is true."""
    deadline = time.monotonic() + PATIENCE
    while not (answer := look()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return answer


def strictly(text):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse)


def muster(*arguments, **variables):
    return subprocess.run(
        [MUSTER, *arguments],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


class Rank:
    def __init__(self, process):
        self.process = process

    def do(self, commands):
        print(commands, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "0 \n"
        return self

    def push(self, ids):
        for id_ in ids:
            self.do(f"push {id_} 0")
        return self.do("flush")


class Aggregator:
    def __init__(self, flags, with_http):
        self.ranks = []
        self.log = Path(f"log-{time.monotonic_ns()}")
        command = [MUSTER, "serve", "--listen", "127.0.0.1:0", "--address-file", "address"]
        command += ["--http", "127.0.0.1:0"] * with_http
        with self.log.open("w") as log:
            self.process = subprocess.Popen([*command, *flags], stderr=log)

    def await_address(self):
        eventually(lambda: Path("address").exists() or self.process.poll() is not None)
        variables = dict(line.split("=") for line in Path("address").read_text().split())
        self.address, self.token = variables["MUSTER_ADDRESS"], variables["MUSTER_TOKEN"]
        self.http = variables.get("MUSTER_HTTP_ADDRESS")
        self.admin = muster("token", "--admin").stdout.strip()
        return self

    def request(self, target, token=None, method="GET", headers=()):
        connection = http.client.HTTPConnection(self.http, timeout=PATIENCE)
        authorization = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request(method, target, headers=authorization | dict(headers))
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def ask(self, route, token=None, status=200, **parameters):
        target = f"/api/v1/{route}?{urllib.parse.urlencode(parameters)}"
        response = self.request(target, token or self.token)
        assert response.status == status, response.text
        assert response.headers["Content-Type"] == "application/json"
        return strictly(response.text)

    def dataset(self, name="val", **parameters):
        return self.ask("ranks", name=name, **parameters)["dataset"]

    def await_state(self, state, name="val", **parameters):
        eventually(lambda: self.dataset(name, **parameters)["state"] == state)

    def command(self, *arguments, token=None):
        return muster(*arguments, MUSTER_ADDRESS=self.address, MUSTER_TOKEN=token or self.token)

    def rank(self, rank=0, world_size=1, token=None, **variables):
        arguments = [self.address, token or self.token, str(rank), str(world_size)]
        process = subprocess.Popen(
            [BUILD / "tests" / "puppet", *arguments],
            env=os.environ | variables,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.ranks.append(process)
        return Rank(process).do("connect")

    def run(self, script, token=None, **variables):
        """Runs Python as a job's only rank."""
        variables |= {"MUSTER_ADDRESS": self.address, "MUSTER_TOKEN": token or self.token}
        script = "import muster, numpy as np\n" + textwrap.dedent(script)
        subprocess.run(
            [sys.executable, "-c", script], env=os.environ | variables, check=True, timeout=PATIENCE
        )

    def stop(self):
        """A sanitizer's finding shows in the exit status."""
        for process in self.ranks:
            process.kill()
            process.communicate()
        self.ranks = []
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, self.log.read_text()
