"""Where a benchmark runs: its hosts, its sizes and its aggregator."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from benchmarks import host
from benchmarks.partner import Partner
from benchmarks.program import Program
from benchmarks.team import R, Team, local_process

T = TypeVar("T")

_PRINT_ADDRESS = 'echo "$MUSTER_ADDRESS" "$MUSTER_TOKEN" && exec cat'


@dataclass(frozen=True)
class Aggregator:
    pid: int
    environment: dict[str, str]  # for its workers


@dataclass(frozen=True)
class Lab:
    address: str  # of this host, which has the aggregator and rank 0
    partner: Partner | None
    quick: bool

    def size(self, full: T, quick: T) -> T:
        """Chooses between a full run's value and --quick's."""
        return quick if self.quick else full

    def passes(self, steady: int = 5) -> int:
        """How many passes to run: one to warm up, then the steady ones."""
        return 1 + self.size(steady, 1)

    @contextlib.contextmanager
    def aggregator(
        self, transport: str = "auto", flags: tuple[str, ...] = (), under: tuple[str, ...] = ()
    ) -> Iterator[Aggregator]:
        """Runs a fresh aggregator, with the defaults but for `flags`. `under` executes it."""
        if transport == "ucx":  # which is on offer over TCP only by name
            flags = "--transports", transport, *flags
        command = "run", "--listen", f"{self.address}:0", *flags, "--", "sh", "-c", _PRINT_ADDRESS
        with contextlib.closing(Program("bin/muster", *command, under=under)) as program:
            address, token = program.read()
            yield Aggregator(
                program.pid,
                {"MUSTER_ADDRESS": address, "MUSTER_TOKEN": token, "MUSTER_TRANSPORT": transport},
            )

    @contextlib.contextmanager
    def team(
        self, make: functools.partial[R], size: int, aggregator: Aggregator | None = None
    ) -> Iterator[Team[R]]:
        """Starts fresh ranks. If there is a second host, the last of them runs there."""
        shared = (aggregator.environment if aggregator else {}) | {
            "MUSTER_WORLD_SIZE": str(size),
            "BENCH_STORE": f"{self.address}:{host.free_port(self.address)}",
            "BENCH_HOSTS": "2" if self.partner else "1",
        }
        with contextlib.ExitStack() as stack:
            places = [local_process() for _ in range(size)]
            if self.partner:
                places[-1] = self.partner.process(make.func.__module__)
            team: Team[R] = Team([stack.enter_context(place) for place in places])
            stack.callback(team.end)
            team.begin(make, [shared | {"MUSTER_RANK": str(rank)} for rank in range(size)])
            yield team

    @contextlib.contextmanager
    def served_team(
        self, make: functools.partial[R], size: int, transport: str = "auto"
    ) -> Iterator[Team[R]]:
        """Fresh ranks, with a fresh aggregator."""
        with self.aggregator(transport) as aggregator, self.team(make, size, aggregator) as team:
            yield team
