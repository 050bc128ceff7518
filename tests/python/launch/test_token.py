"""A job on one host keeps its token from torch's store, other users, files and pickles."""

import os

import pytest

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")

AS_NOBODY = """
        import contextlib, os
        @contextlib.contextmanager
        def as_nobody():
            os.seteuid(65534)
            try:
                yield
            finally:
                os.seteuid(0)
"""

EXPECT_NO_TOKEN = """
        import contextlib, os, pathlib, pickle, cloudpickle
        def expect_no_token(out):
            key = muster._session.current().login.token[-32:].encode()
            for path in pathlib.Path("/proc").glob("[0-9]*/cmdline"):
                with contextlib.suppress(OSError):
                    assert key not in path.read_bytes(), path
            for path in pathlib.Path().rglob("*"):
                if path.is_file() and path.stat().st_mode & 0o077:
                    assert key not in path.read_bytes(), path
            for value in out, out.result(), out.result().table():
                assert key not in repr(value).encode()
                with contextlib.suppress(TypeError, pickle.PicklingError):
                    assert key not in cloudpickle.dumps(value)
            return key
"""


def test_torchruns_store_has_no_token(launch):
    script = f"""{EXPECT_NO_TOKEN}
        import torch.distributed as dist
        with muster.open("val") as out:
            out.push(id=[int(os.environ["RANK"])])
        key = expect_no_token(out)
        store = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]))
        assert key not in b"".join(name.encode() + store.get(name) for name in store.list_keys())
        assert len(store.get("muster/aggregator")) == 32
    """
    assert "muster:" not in launch.torchrun(2, script).stderr


def test_muster_run_and_muster_serve_show_no_token(launch):
    script = f"""{EXPECT_NO_TOKEN}
        for block in contextlib.nullcontext(), muster.serve():
            with block:
                with muster.open("val", save="rows.csv") as out:
                    out.push(id=[0])
                expect_no_token(out)
    """
    launch.ranks(1, script)


@needs_root
def test_the_unix_socket_serves_and_trusts_only_its_own_user(launch):
    script = f"""{AS_NOBODY}
        import pytest, socket
        from muster._session.aggregator import EmbeddedAggregator
        from muster._session.token_exchange import TokenExchange
        exchange = TokenExchange(None, os.urandom(16).hex(), (0, 2))
        aggregator = EmbeddedAggregator("127.0.0.1", socket_name=exchange.socket_name)
        assert exchange.ask_on_this_host() == (aggregator.address, aggregator.token)
        with as_nobody(), socket.socket(socket.AF_UNIX) as stranger:
            stranger.connect("\\0" + exchange.socket_name)
            assert stranger.recv(1000) == b""
        aggregator.close()
        assert exchange.ask_on_this_host() is None

        with as_nobody():
            false = socket.create_server("\\0" + exchange.socket_name, family=socket.AF_UNIX)
        with pytest.raises(muster.Denied, match="run by user 65534, and this rank by user 0"):
            exchange.ask_on_this_host()
    """
    launch.python(script)


@needs_root
def test_a_pool_takes_no_address_file_that_another_user_has_made(launch):
    script = """
        import multiprocessing, os
        from muster._session import served
        path = served.address_file(os.getpid())
        path.write_text("MUSTER_ADDRESS=127.0.0.1:1\\nMUSTER_TOKEN=false\\n")
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply(served.find_credentials).token == "false"
            os.chown(path, 65534, 65534)
            assert pool.apply(served.find_credentials) is None
    """
    launch.python(script)


@needs_root
def test_processes_share_a_private_key_only_through_a_file_that_no_other_user_can_read(launch):
    script = """
        import os, pathlib
        from muster._session.token_exchange import _find_private_key
        path = pathlib.Path(os.environ["TMPDIR"], "muster-key-0")
        key = _find_private_key()
        assert key == path.read_bytes() == _find_private_key()
        for user, mode in (0, 0o640), (65534, 0o600):
            os.chown(path, user, 0)
            path.chmod(mode)
            assert _find_private_key() == _find_private_key() != key
    """
    launch.python(script)
