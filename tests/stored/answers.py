"""Asks an aggregator for all that users can see of its datasets.

A release's `write.py` stores these answers, and the tests compare today's with them.
"""

import json
import os
import subprocess
import urllib.parse
import urllib.request

# These depend on when the question is asked.
CLOCK_MEMBERS = {"rows_per_second", "waited_seconds", "last_contact_seconds"}
# These are measured again when a dataset is scored again.
TIMING_MEMBERS = {"assembly_seconds", "metric_seconds"}


def without(members, value):
    if isinstance(value, dict):
        return {key: without(members, item) for key, item in value.items() if key not in members}
    return [without(members, item) for item in value] if isinstance(value, list) else value


class Reader:
    """`variables` are those of the address file of an aggregator that has `secret_file`."""

    def __init__(self, command, variables, secret_file):
        self.command, self.variables, self.secret_file = command, variables, secret_file
        self.admin_token = self.run("token", "--admin").stdout.strip()

    def run(self, verb, *arguments):
        return subprocess.run(
            [self.command, verb, "--secret-file", self.secret_file, *map(str, arguments)],
            env=os.environ | {"MUSTER_ADDRESS": self.variables["MUSTER_ADDRESS"]},
            capture_output=True,
            text=True,
            timeout=120,
        )

    def get(self, route, **parameters):
        query = urllib.parse.urlencode(parameters)
        url = f"http://{self.variables['MUSTER_HTTP_ADDRESS']}/api/v1/{route}?{query}"
        request = urllib.request.Request(
            url, headers={"Authorization": f"Bearer {self.admin_token}"}
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=120) as response:
            return without(CLOCK_MEMBERS, json.load(response))

    def before_reading(self, which):
        """What the API shows from the journalled summary, with the rows still on disk."""
        return {
            "result": self.get("result", **which),
            "history": self.get("history", job=which["job"], name=which["name"]),
        }

    def after_reading(self, which):
        """What the commands give, which loads and scores the rows, and then what the API shows."""
        flags = [f"--{key}={which[key]}" for key in ("job", "step", "generation")]
        name = which["name"]
        whole = self.run("eval", *flags, "--timeout=1", name) if self.is_open(which) else None
        whole = whole or self.run("eval", *flags, name)
        partial = self.run("eval", *flags, "--partial", "--json", name)
        rows = self.run("export", *flags, "--partial", "--format=jsonl", name, "-")
        return {
            "eval": {"status": whole.returncode, "stderr": whole.stderr},
            "partial_eval": json.loads(partial.stdout),
            "export": rows.stdout.splitlines(),
            "result": without(TIMING_MEMBERS, self.get("result", **which)),
            "ranks": without(TIMING_MEMBERS, self.get("ranks", **which)),
        }

    def is_open(self, which):
        return self.get("ranks", **which)["dataset"]["state"] == "open"

    def collect(self):
        """The answers for each dataset, under "NAME/GENERATION"."""
        datasets = {
            f"{dataset['name']}/{dataset['generation']}": {
                key: dataset[key] for key in ("job", "name", "step", "generation")
            }
            for dataset in self.get("datasets")["datasets"]
        }
        before = {title: self.before_reading(which) for title, which in datasets.items()}
        return {
            title: {"before_reading": before[title], "after_reading": self.after_reading(which)}
            for title, which in datasets.items()
        }
