"""The two small journals of format 1, as the API shows them. They are never written again."""

import shutil
from pathlib import Path

from harness import wait_until

HERE = Path(__file__).parent


def test_a_dataset_whose_result_was_never_journalled_is_assembled_when_asked(serve):
    shutil.copytree(HERE / "format-1", "data")
    server = serve("--data-dir", "data")
    stored = server.api("datasets", server.admin_token, state="stored")["datasets"][0]
    which = {key: stored[key] for key in ("job", "name", "step", "generation")}
    assert wait_until(lambda: server.api("result", server.admin_token, **which)["columns"])


def test_outcomes_that_the_first_release_journalled_are_still_shown(serve):
    shutil.copytree(HERE / "format-1-outcomes", "data")
    server = serve("--data-dir", "data")
    short, val = server.api("datasets", server.admin_token)["datasets"]
    assert (val["state"], val["rows"], val["duplicates"]) == ("sealed", 2, 1)
    assert short["state"] == "failed"
    assert "missing id 1" in short["problem"]
    (step,) = server.api("history", server.admin_token, job="fixture", name="val")["history"]
    assert step["metrics"] == {"m": {"value": 2.5}}
