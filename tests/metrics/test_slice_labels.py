"""A slice's label is the value that was pushed, wherever it is read."""

import json

import numpy as np

import muster
from harness import run_muster

TEXTS = ["", "\0", "\\x00", "a\0b", "a\0c", "yes\n", "yes\\x0A", "\x1b[2J", "\x9b", "null", "À\x80"]


def test_texts_are_their_own_labels():
    with muster.open("labelled", {"m": "mean(x, by=answer)"}) as out:
        out.push(x=np.arange(len(TEXTS)), answer=TEXTS)
    expected = {text: index for index, text in enumerate(TEXTS)}
    slices = out.result().metrics["m"].slices
    assert {label: part.value for label, part in slices.items()} == expected
    slices = json.loads(run_muster("eval", "--json", "labelled").stdout)["metrics"]["m"]["slices"]
    assert {label: part["value"] for label, part in slices.items()} == expected

    lines = run_muster("eval", "labelled").stdout.split("\n")[2:-1]
    assert all(line.isprintable() for line in lines)
    assert len({line.rpartition(":")[0] for line in lines}) == len(TEXTS)
    assert "  a\\x00b: 3" in lines


def test_other_values_never_share_a_label(sealed):
    data = sealed(
        raw=[b"\xff", b"\\xFF", b"\0", b"\xc0\x80"],
        close=[1.0, np.nextafter(1, 2), 0.1, float(np.float32(0.1))],
        mixed=[muster.Json(value) for value in (1, "1", True, "true")],
        absent=["null", None, "", "None"],
    )
    for column, labels in {
        "raw": {r"\xFF", r"\\xFF", r"\x00", r"\xC0\x80"},
        "close": {"1", "1.0000000000000002", "0.1", "0.10000000149011612"},
        "mixed": {"1", '"1"', "true", '"true"'},
    }.items():
        assert set(data.metric(f"count(close, by={column})").slices) == labels
    assert "is missing" in data.error("count(close, by=absent)")
