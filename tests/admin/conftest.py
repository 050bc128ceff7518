import pytest

pytest.register_assert_rewrite("processes", "wire")

from processes import Aggregator  # noqa: E402


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def serve():
    started = []

    def start(*flags, with_http=True, wait=True):
        started.append(Aggregator(flags, with_http))
        return started[-1].await_address() if wait else started[-1]

    yield start
    for aggregator in started:
        aggregator.stop()


@pytest.fixture
def server(serve):
    return serve()
