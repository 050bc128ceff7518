"""A socket by which a rank shows the others that its launch is still running."""

import contextlib
import os
import secrets
import socket
import threading

from muster._base import deadlines
from muster._base.messages import log
from muster._native import reserve_standard_descriptors
from muster._session.addresses import WILDCARDS
from muster._session.store import PROBE_SECONDS

_ANSWER_SECONDS = 60.0  # the answer needs the GIL of a process that may be busy


class Beacon:
    """Sends a new launch's random identity to whoever connects, for as long as this process lives.

    It reads nothing, and sends no secret.
    """

    def __init__(self, host: str) -> None:
        """Makes a random `launch_id`, and starts a thread that sends it to whoever connects.

        It listens on the IP address `host`, and sets `address` to the HOST:PORT to connect to. For
        a wildcard, HOST is empty, which stands for the host of torch.distributed's store.
        """
        self.launch_id = secrets.token_hex(16)
        host = "" if host in WILDCARDS else host
        dual = not host and socket.has_dualstack_ipv6()
        self._listener = socket.create_server(
            (host, 0),
            family=socket.AF_INET6 if dual or ":" in host else socket.AF_INET,
            backlog=socket.SOMAXCONN,
            dualstack_ipv6=dual,
        )
        self.address = f"{host}:{self._listener.getsockname()[1]}"
        # In a child that outlived this process, it would accept connections and never answer.
        os.register_at_fork(after_in_child=self._listener.close)
        threading.Thread(target=self._answer, name="muster-beacon", daemon=True).start()

    def _answer(self) -> None:
        """Sends `launch_id` on each connection, until the listener is closed."""
        while self._listener.fileno() >= 0:
            reserve_standard_descriptors()
            with contextlib.suppress(OSError), self._listener.accept()[0] as peer:
                peer.sendall(self.launch_id.encode())

    def close(self) -> None:
        """Stops listening, and ends the thread that answers."""
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


def beacon_answers(address: str, launch_id: str, store_host: str) -> bool:
    """Whether the rank that listens at `address` is alive, and answers with `launch_id`.

    An address with no host means `store_host`. It prints a failure other than a refusal or reset,
    since a firewall would make the ranks of one launch take themselves for separate launches.
    """
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host or store_host, int(port)), PROBE_SECONDS) as beacon:
            beacon.settimeout(
                deadlines.seconds_from_environment("MUSTER_CONNECT_TIMEOUT", _ANSWER_SECONDS)
            )
            with beacon.makefile("rb") as answer:
                return answer.read(len(launch_id)) == launch_id.encode()
    except ConnectionError:
        return False
    except OSError as error:
        log(
            f"the rank that began the last launch does not answer at {host or store_host}:{port} "
            f"({error}), so this is a new one; if it is running, set MUSTER_LAUNCH"
        )
        return False
