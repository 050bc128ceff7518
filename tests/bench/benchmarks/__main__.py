"""The command line of tests/bench/run.sh."""

import argparse
import contextlib
import importlib.metadata
import ipaddress
import json
import os
import secrets
import signal
import sys
import time
from collections.abc import Iterator

from benchmarks import host, partner, report
from benchmarks.catalog import BENCHMARKS
from benchmarks.lab import Lab
from benchmarks.rows import Failure, Gap, Row, Rows, to_json


def _address(text: str) -> str:
    try:
        return str(ipaddress.IPv4Address(text.strip()))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not an IPv4 address, such as 10.0.0.1"
        ) from None


def _endpoint(text: str) -> tuple[str, int]:
    address, _, port = text.strip().partition(":")
    if port and not (port.isdecimal() and int(port) < 65536):
        raise argparse.ArgumentTypeError(f"{port!r} is not a port, from 0 to 65535")
    return _address(address), int(port or 0)


def _parse() -> argparse.Namespace:
    listing = "".join(f"\n  {name:<11}{each.summary}" for name, each in BENCHMARKS.items())
    parser = argparse.ArgumentParser(
        prog="tests/bench/run.sh",
        description="Measures Muster and its peers side by side. It exits with 1 if a benchmark\n"
        "fails or gets a wrong answer, but not for a missed target.",
        epilog=f"benchmarks:{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="BENCHMARK", help="by default, all that suit the hosts")
    add("--quick", action="store_true", help="tiny sizes, only to show that it works")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print every pass as JSON")
    add("--markdown", action="store_true", help="print a table for docs/performance.md")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--listen", type=_endpoint, metavar="ADDRESS[:PORT]", help="be the first of two hosts")
    add("--join", type=_endpoint, metavar="ADDRESS:PORT", help="be the second, as the first says")
    add("--address", type=_address, default=host.LOOPBACK, help="on one host, in place of loopback")
    options = parser.parse_intermixed_args()
    for name in options.names:
        if name not in BENCHMARKS:
            parser.error(f"there is no benchmark {name!r}; there are {', '.join(BENCHMARKS)}")
    if options.join and not (options.join[1] and os.environ.get("BENCH_KEY")):
        parser.error(
            "--join needs a port and BENCH_KEY; use the command that the first host prints"
        )
    return options


@contextlib.contextmanager
def _set_up(options: argparse.Namespace) -> Iterator[tuple[Lab, list[str]]]:
    """Connects the second host, if any. Gives the Lab, and a description of each host."""
    address, port = options.listen or (options.address, 0)
    host.use_interface_of(address)
    if not options.listen:
        yield Lab(address, None, options.quick), [host.describe()]
        return
    key = os.environ.get("BENCH_KEY") or secrets.token_hex(16)
    second = partner.Partner(address, port, key)
    command = f"BENCH_KEY={key} tests/bench/run.sh --join {address}:{second.port}"
    print(f"On the second host, run:\n    {command}", file=sys.stderr, flush=True)
    description = second.wait_for_join()
    try:
        yield Lab(address, second, options.quick), [host.describe(), description]
    finally:
        second.end()


def _run(name: str, lab: Lab, named: bool) -> Rows:
    """Runs one benchmark. `named` says that the command line asked for it."""
    boots_a_machine = name == "rails" or (name == "verbs" and lab.address == host.LOOPBACK)
    if boots_a_machine and lab.quick and not named:
        return iter([Gap(BENCHMARKS[name].summary, "--quick runs it only if it is named")])
    return BENCHMARKS[name].run(lab)


def _measure(options: argparse.Namespace) -> bool:
    """Runs and prints the benchmarks. Returns whether none failed."""
    log = sys.stderr if options.json or options.markdown else sys.stdout
    started = time.monotonic()
    versions = {
        name: importlib.metadata.version(name) for name in ("torch", "torchmetrics", "scipy")
    }
    found: list[tuple[str, Row | Gap]] = []
    with _set_up(options) as (lab, hosts):
        setting = "; ".join([*hosts, ", ".join(" ".join(pair) for pair in versions.items())]) + "."
        if lab.quick:
            setting += " These are --quick's tiny sizes, so the figures mean nothing."
        print(setting, report.TEXT_HEADING, sep="\n\n", file=log, flush=True)
        suited = [name for name, each in BENCHMARKS.items() if len(hosts) in each.hosts]
        for name in options.names or suited:
            for row in _run(name, lab, bool(options.names)):
                found.append((name, row))
                print(report.text(name, row), file=log, flush=True)

    rows = [row for _, row in found]
    print(f"\n{report.tally(rows)}; {time.monotonic() - started:.0f} s", file=log)
    if options.markdown:
        print(setting, report.markdown(rows), sep="\n\n")
    if options.json:
        listed = [{"benchmark": name} | to_json(row) for name, row in found]
        whole = {"hosts": hosts, "versions": versions, "quick": options.quick, "rows": listed}
        print(json.dumps(whole, indent=2))
    return not any(isinstance(row, Gap) and row.failed for row in rows)


def main() -> int:
    options = _parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that children are ended
    try:
        if options.join:
            address, port = options.join
            partner.join(address, port, os.environ["BENCH_KEY"])
            return 0
        return 0 if _measure(options) else 1
    except (Failure, OSError) as error:
        print(f"tests/bench/run.sh: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
