"""The aggregator that a rank starts when none is given, and how the ranks agree on one."""

import contextlib
import datetime
import ipaddress
import os
import queue
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from muster import _native
from muster._base import deadlines as _waiting
from muster._base.errors import Denied, Disconnected, Error, Timeout, require, tell

T = TypeVar("T")

PROGRAM = Path(__file__).parents[1] / "bin" / "muster"
START_SECONDS = 60.0
PROBE_SECONDS = 10.0
_AGGREGATOR_KEY = "muster/aggregator"
_ARRIVALS_KEY = "muster/arrivals"


class Aggregator:
    """A child process, which dies with this one."""

    def __init__(self, *hosts: str) -> None:
        listen = ",".join(f"{host}:0" for host in hosts)
        command = [str(PROGRAM), "embedded", str(os.getpid()), listen]
        # In a session of its own, out of reach of the terminal's Ctrl-C.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._lifeline = self._process.stdin
        with self._process.stdout as output:
            poll = select.poll()
            poll.register(output, select.POLLIN)
            words = output.read(4096).split() if poll.poll(START_SECONDS * 1000) else []
        if len(words) != 2:
            self.stop()
            raise Error(f"cannot start an aggregator; `{PROGRAM} --version` may say why")
        self.address, self.token = words[0].decode(), words[1].decode()

    def stop_when_unneeded(self, timeout: float) -> None:
        try:
            with contextlib.suppress(BrokenPipeError):
                self._lifeline.write(b".")
            self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise Timeout(
                f"stopped the aggregator after {timeout:g} s, though other ranks still needed it; "
                "raise MUSTER_EXIT_TIMEOUT"
            ) from None
        finally:
            self.stop()

    def stop_when_unneeded_after_python(self, timeout: float) -> None:
        """Only then is the exit status known, and a process that fails must not wait."""
        _native.await_child_at_exit(
            self._process.pid, os.dup(self._lifeline.fileno()), _waiting.milliseconds(timeout)
        )
        self.forget()

    def stop(self) -> None:
        self._process.kill()
        self._process.wait(START_SECONDS)
        self._lifeline.close()

    def forget(self) -> None:
        """Lets go of it, as a forked child must."""
        self._lifeline.close()
        self._process.returncode = 0


def _within_deadline(call: Callable[[], T]) -> T:
    """A call on a store whose server has gone can ignore the store's own timeout."""
    outcomes: queue.SimpleQueue[tuple[Any, Exception | None]] = queue.SimpleQueue()

    def run() -> None:
        try:
            outcomes.put((call(), None))
        except Exception as error:
            outcomes.put((None, error))

    threading.Thread(target=run, name="muster-store", daemon=True).start()
    timeout = _waiting.from_environment("MUSTER_CONNECT_TIMEOUT", START_SECONDS)
    cause: Exception | None
    try:
        value, cause = outcomes.get(timeout=timeout)
    except queue.Empty:
        value, cause = None, TimeoutError(f"no answer in {timeout:g} s")
    if cause is not None:
        raise Disconnected(
            f"cannot ask torch.distributed's store where the aggregator is ({cause}); if rank 0 "
            "has exited, start the job with `muster run -- COMMAND`"
        ) from cause
    return value  # type: ignore[no-any-return]


def process_group() -> Any:
    """torch.distributed, if the program has initialised it."""
    dist = sys.modules.get("torch.distributed")
    return dist if dist and dist.is_available() and dist.is_initialized() else None


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _spans_hosts(store_host: str | None) -> bool:
    for local, total in [
        ("LOCAL_WORLD_SIZE", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"),
    ]:
        if local in os.environ and total in os.environ:
            return os.environ[local] != os.environ[total]
    if "SLURM_STEP_NUM_NODES" in os.environ:
        return os.environ["SLURM_STEP_NUM_NODES"] != "1"
    return store_host is not None and not _is_loopback(store_host)


def _hosts_to_listen_on(store_host: str | None) -> list[str]:
    """Loopback, unless the job spans hosts; then the RDMA network, and the way to the store."""
    if not _spans_hosts(store_host):
        return ["127.0.0.1"]
    everywhere = "0.0.0.0"
    with contextlib.suppress(OSError):
        family, _, _, _, target = socket.getaddrinfo(store_host, 1, type=socket.SOCK_DGRAM)[0]
        everywhere = "[::]" if family == socket.AF_INET6 else everywhere
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(target)  # picks a route, and sends nothing
            own = str(probe.getsockname()[0])
        host = f"[{own}]" if ":" in own else own
        if not _is_loopback(own):
            return ["@rdma", host]
        if store_host and _is_loopback(store_host):
            return [host]
    # Debian gives a host's own name a loopback address, which says nothing of how others reach it.
    return [everywhere]


def _is_listening(addresses: str) -> bool:
    """One refusal is not enough: a bridge's address may be this host's own as well."""
    failure = None
    for address in reversed(addresses.split(",")):  # the first may be rails that lead elsewhere
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), PROBE_SECONDS).close()
        except ConnectionRefusedError:
            continue
        except OSError as error:
            failure = error
        else:
            return True
    if failure:
        tell(f"cannot reach the aggregator that another rank started at {addresses}: {failure}")
    return False


class Rendezvous:
    """The job's torch store, where the first rank to start an aggregator publishes it."""

    def __init__(self, store: Any, served_here: bool) -> None:
        self._store = store  # holding it keeps its server up past destroy_process_group
        self._served_here = served_here
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        self._host: str | None = getattr(store, "host", None)

    @staticmethod
    def find() -> "Rendezvous | None":
        if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
            host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
            client = require("torch.distributed", "running under torchrun").TCPStore
            timeout = datetime.timedelta(seconds=START_SECONDS)
            return Rendezvous(_within_deadline(lambda: client(host, port, timeout=timeout)), False)
        dist = process_group()
        if dist is None or dist.get_world_size() == 1:
            return None
        return Rendezvous(dist.distributed_c10d._get_default_store(), dist.get_rank() == 0)

    def join(self, connect: Callable[[str, str], T]) -> tuple[T, Aggregator | None]:
        """Connects to the published aggregator. If none lives, starts one and offers that."""
        store = self._store
        seen = _within_deadline(
            lambda: store.get(_AGGREGATOR_KEY).decode() if store.check([_AGGREGATOR_KEY]) else ""
        )
        # A store outlives a restart, so the entry may name a dead aggregator, or a reused port.
        if seen and _is_listening(seen.split()[0]):
            with contextlib.suppress(Denied, Disconnected):
                return self._arrive(connect(*seen.split())), None

        own = Aggregator(*_hosts_to_listen_on(self._host))
        with contextlib.ExitStack() as unless_it_won:
            unless_it_won.callback(own.stop)
            entry = f"{own.address} {own.token}"
            won = _within_deadline(lambda: store.compare_set(_AGGREGATOR_KEY, seen, entry).decode())
            worker = self._arrive(connect(*won.split()))
            if won != entry:
                return worker, None
            unless_it_won.pop_all()
        return worker, own

    def _arrive(self, worker: T) -> T:
        # Rank 0 may exit as soon as it sees this, before the answer has left.
        with contextlib.suppress(Disconnected):
            _within_deadline(lambda: self._store.add(_ARRIVALS_KEY, 1))
        return worker

    def outlive_arrivals(self, ranks: int, timeout: float) -> None:
        """The store dies with the rank that serves it, which must wait until all have read it."""
        for stretch in _waiting.stretches(timeout if self._served_here else 0):
            end = time.monotonic() + stretch
            while stretch and time.monotonic() < end:
                if self._store.add(_ARRIVALS_KEY, 0) >= ranks:
                    return
                time.sleep(0.02)
            if stretch:
                tell("this process serves torch's store, so its exit waits for all ranks to open")
