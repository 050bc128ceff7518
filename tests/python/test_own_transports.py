"""The aggregator that the package starts offers what MUSTER_TRANSPORT names."""

import pytest

PUSH = """
    import contextlib, sys
    with muster.serve() if sys.argv[1] == "block" else contextlib.nullcontext():
        with muster.open("val", {"total": lambda table: table["x"].sum()}) as out:
            out.push(x=[1, 2, 3])
        print(out.result()["total"], out.stats()["transport"])
"""


@pytest.mark.parametrize("host", ["embedded", "block"])
@pytest.mark.parametrize(("given", "taken"), [("tcp, local", "local"), ("ucx,tcp", "tcp")])
def test_a_list_gives_the_best_that_works(launch, host, given, taken):
    run = launch.python(PUSH, host, MUSTER_TRANSPORT=given)
    assert (run.stdout, run.stderr) == (f"6 {taken}\n", "")


@pytest.mark.parametrize("host", ["embedded", "block"])
def test_ucx_with_no_fabric_is_an_error_that_names_the_step(launch, host):
    errors = launch.python(PUSH, host, status=1, MUSTER_TRANSPORT="ucx").stderr
    assert "Unset MUSTER_TRANSPORT" in errors
    assert "--transports of `muster serve` or `muster run`, as ucx needs" in errors


def test_a_bad_list_is_named(launch):
    errors = launch.python(PUSH, "embedded", status=1, MUSTER_TRANSPORT="local,tpc").stderr
    assert 'local,verbs,ucx,tcp with commas between them, not "local,tpc"' in errors


def test_another_client_cannot_widen_the_offer(launch):
    source = """
        import os
        with muster.serve():
            os.environ["MUSTER_TRANSPORT"] = "local"
            muster.open("val")
    """
    assert "offers tcp." in launch.python(source, status=1, MUSTER_TRANSPORT="tcp").stderr
