"""Muster watches how a process ends, and changes nothing else about `sys.exit`, `os._exit` and the
hooks for uncaught exceptions."""

import sys

import pytest

RANK_0_OF_2 = {"MUSTER_RANK": "0", "MUSTER_WORLD_SIZE": "2"}

# A rank of several that has used `save=` has every hook.
PRELUDE = """
        import argparse, copy, multiprocessing, os, pickle, sys, threading, pytest
        with muster.open("val", save="out.csv", ranks=1) as out:
            out.push(id=[0])
        out.result()
"""


@pytest.fixture
def run_rank(launch, server):
    def run(source, **options):
        return launch.python(PRELUDE + source, **server.variables, **RANK_0_OF_2, **options)

    return run


def test_a_lone_process_has_pythons_own_system_exit(launch):
    launch.python(f"""
        before = vars(SystemExit)["code"]
        {PRELUDE}
        assert vars(SystemExit)["code"] is before
    """)


def test_system_exit_acts_as_before(run_rank):
    source = """
        class Usage(SystemExit):
            def __init__(self, text):
                super().__init__(text)
                self.code = 64
        class Fixed(SystemExit):
            code = 9
        for arguments, code in [((), None), ((0,), 0), (("no",), "no"), ((1, 2), (1, 2))]:
            error = SystemExit(*arguments)
            assert error.code == pickle.loads(pickle.dumps(error)).code == code
        assert (copy.copy(Usage("x")).code, Fixed(1).code) == (64, 9)
        del error.code
        assert error.code is None
        with pytest.raises(SystemExit) as caught:
            sys.exit(Usage("x"))
        assert caught.value.code == 64
        with pytest.raises(TypeError):
            sys.exit(1, 2)
    """
    assert run_rank(source).stderr == ""


def test_a_failing_code_that_ends_no_process_is_no_failure(run_rank):
    # A failing exit would name the file whose error the program has caught.
    source = """
        with pytest.raises(KeyError), muster.open("b", save="b.csv", ranks=1):
            {}["key"]
        with pytest.raises(SystemExit) as caught:
            argparse.ArgumentParser().exit(2)
        assert caught.value.code == 2
        thread = threading.Thread(target=sys.exit, args=(3,))
        thread.start()
        thread.join()
        sys.exit(int(os.environ["STATUS"]))
    """
    assert run_rank(source, STATUS="0").stderr == ""
    assert "did not save" in run_rank(source, status=5, STATUS="5").stderr


def test_a_fork_ends_at_once_with_its_own_status_while_a_pass_is_open(run_rank):
    source = """
        with muster.open("b", save="b.csv", ranks=1) as out:
            out.push(id=[0])
            for end, status in [(os._exit, 0), (os._exit, 7), (sys.exit, 0), (sys.exit, 3)]:
                child = multiprocessing.get_context("fork").Process(target=end, args=(status,))
                child.start()
                child.join()
                assert child.exitcode == status
            out.push(id=[1])
        assert len(out.result().table()) == 2
    """
    assert "muster" not in run_rank(source).stderr


def test_the_wrapped_functions_pickle(run_rank):
    source = """
        for function in (os._exit, os.execv, os.execve, sys.exit, threading.excepthook):
            assert pickle.loads(pickle.dumps(function)) is function
    """
    run_rank(source)


@pytest.mark.parametrize("start", ["threading.Thread(target=fail).start()", "Dropped()"])
def test_an_uncaught_exception_is_still_printed(run_rank, start):
    source = f"""
        class Response(Exception):
            def __getattr__(self, name):
                raise AttributeError(name) if name.startswith("__") else KeyError(name)
        def fail(*_):
            raise Response("the program's own error")
        Dropped = type("Dropped", (), {{"__del__": fail}})
        {start}
    """
    errors = run_rank(source).stderr
    assert "the program's own error" in errors
    assert "KeyError" not in errors


def test_an_exception_that_pytest_has_caught_is_no_crash(launch):
    # pytest leaves it in sys.last_value, as Python does with one that ends the program.
    script = launch.script("""
        import pytest
        @pytest.mark.xfail
        def test_last():
            with muster.open("val", save="out.csv"):
                1 / 0
    """)
    done = launch.run(sys.executable, "-m", "pytest", script, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert done.stderr == ""
