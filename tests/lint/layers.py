"""Checks the C tree against its layers: layers.py BUILD_DIRECTORY, from the top of the checkout.

A file may include and call only its own layer, the layers that this one USES in its CMakeLists.txt,
and what those may. No files may call each other in a circle.
"""

import graphlib
import itertools
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

TREES = ("common", "server", "worker")
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)
PUBLIC_FOLDERS = ("common/include", "worker/include")
# The functions that libworker exports may be called by any layer that may include their header.
PUBLIC_PREFIX = "muster_"


def read_layers(build: Path) -> dict[str, set[str]]:
    """Each layer's folder, and all the folders that it may use, itself among them."""
    rows = (line.split(":") for line in (build / "layers.txt").read_text().splitlines())
    uses = {folder: used.split() for folder, used in rows}
    allowed: dict[str, set[str]] = {}
    for folder in graphlib.TopologicalSorter(uses).static_order():
        allowed[folder] = {folder}.union(*(allowed[used] for used in uses[folder]))
    return allowed


def layer_of(path: Path, layers: dict[str, set[str]]) -> str | None:
    return next((str(parent) for parent in path.parents if str(parent) in layers), None)


def resolve_include(source: Path, name: str) -> Path | None:
    """The file in this checkout that an #include names, or None for a system header."""
    for folder in (source.parent, Path(), *map(Path, PUBLIC_FOLDERS)):
        if (folder / name).is_file():
            return (folder / name).resolve().relative_to(Path.cwd())
    return None


def find_wrong_includes(layers: dict[str, set[str]]) -> Iterator[str]:
    files = (path for tree in TREES for path in sorted(Path(tree).rglob("*")))
    for source in (path for path in files if path.suffix in (".c", ".h", ".inc")):
        layer = layer_of(source, layers)
        if layer is None:
            yield f"{source} is in no layer; call muster_layer in its folder's CMakeLists.txt"
            continue
        for name in INCLUDE.findall(source.read_text()):
            header = resolve_include(source, name)
            if header and layer_of(header, layers) not in layers[layer]:
                yield f"{source} includes {header}, which {layer} may not use"


def read_objects(build: Path) -> dict[Path, Path]:
    """The object file of each of the product's sources."""
    objects = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        words = entry["command"].split()
        output = Path(entry["directory"], words[words.index("-o") + 1]).resolve()
        is_product = output.relative_to(build.resolve()).parts[0] in TREES
        if is_product and not source.is_relative_to(build.resolve()):
            objects[source.relative_to(Path.cwd())] = output
    return objects


def list_symbols(object_file: Path, *options: str) -> list[str]:
    command = ["nm", "--format=just-symbols", *options, str(object_file)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()


def read_calls(build: Path) -> dict[Path, dict[Path, list[str]]]:
    """For each source, the sources whose symbols it uses, and those symbols."""
    objects = read_objects(build)
    definers = {
        symbol: source
        for source, output in objects.items()
        for symbol in list_symbols(output, "--defined-only", "--extern-only")
    }
    calls: dict[Path, dict[Path, list[str]]] = {source: {} for source in objects}
    for source, output in objects.items():
        for symbol in list_symbols(output, "--undefined-only"):
            if symbol in definers:
                calls[source].setdefault(definers[symbol], []).append(symbol)
    return calls


def find_wrong_calls(
    calls: dict[Path, dict[Path, list[str]]], layers: dict[str, set[str]]
) -> Iterator[str]:
    for source, callees in calls.items():
        allowed = layers.get(layer_of(source, layers) or "", set())
        for callee, symbols in callees.items():
            are_public = all(symbol.startswith(PUBLIC_PREFIX) for symbol in symbols)
            if layer_of(callee, layers) not in allowed and not (
                are_public and "worker/include" in allowed
            ):
                yield f"{source} calls {symbols[0]} in {callee}, which its layer may not use"


def find_circles(calls: dict[Path, dict[Path, list[str]]]) -> Iterator[str]:
    graph = {source: set(callees) for source, callees in calls.items()}
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
        else:
            return
        steps = list(itertools.pairwise(circle))
        yield "files call each other in a circle:" + "".join(
            f"\n  {caller} calls {', '.join(calls[caller][callee])} in {callee}"
            for caller, callee in steps
        )
        # Take one call out, to find the next circle.
        caller, callee = min(steps, key=lambda step: len(calls[step[0]][step[1]]))
        graph[caller].remove(callee)


def main(build: Path) -> int:
    layers, calls = read_layers(build), read_calls(build)
    faults = [*find_wrong_includes(layers), *find_wrong_calls(calls, layers), *find_circles(calls)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
