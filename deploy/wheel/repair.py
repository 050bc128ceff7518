"""Makes a freshly built wheel independent of its build: repair.py WORK WHEEL DESTINATION.

WORK holds the conda environments of deploy/wheel.sh. The last line printed is the new wheel's path.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PLATFORM = "manylinux_2_28_x86_64"
BUNDLED_PACKAGES = ["jansson", "libevent", "libutf8proc", "openssl"]
INLINED_PACKAGES = ["rdma-core", "ucx", "xxhash"]  # some code in their headers is compiled in
BUNDLE = "muster_eval.libs"


def run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def find_binaries(tree: Path) -> list[Path]:
    files = (path for path in sorted(tree.rglob("*")) if path.is_file())
    return [path for path in files if path.read_bytes().startswith(b"\x7fELF")]


def rename_bundled_symbols(tree: Path, scratch: Path) -> None:
    """auditwheel renames only the files, so another OpenSSL in the process could take the calls."""
    names = {
        name
        for library in (tree / BUNDLE).iterdir()
        for line in run("x86_64-conda-linux-gnu-nm", "-DP", "--defined-only", library).splitlines()
        for name, kind, *_ in [line.split()]
        if kind != "A"  # the name of a symbol version
    }
    plain_names = {name.partition("@")[0] for name in names}
    (scratch / "names").write_text("".join(f"{name} muster_{name}\n" for name in plain_names))
    for binary in find_binaries(tree):
        run("patchelf", "--rename-dynamic-symbols", scratch / "names", binary)


def keep_relative_search_paths(binary: Path) -> None:
    """conda's compiler adds its own directory of libraries to whatever it links."""
    entries = run("patchelf", "--print-rpath", binary).strip().split(":")
    relative = [entry for entry in entries if entry.startswith("$ORIGIN")]
    run("patchelf", "--remove-rpath", binary)
    if relative:
        run("patchelf", "--set-rpath", ":".join(relative), binary)


def erase_path(binary: Path, path: Path) -> None:
    """Puts one that cannot exist in its place. OpenSSL would read settings and load code there."""
    old = os.fsencode(path)
    binary.write_bytes(binary.read_bytes().replace(old, b"/dev/null".ljust(len(old), b"/")))


def add_notices(tree: Path, work: Path) -> None:
    """Copies the licence of each conda package that has code in the wheel."""
    records = [*work.glob("tools/conda-meta/*.json"), *work.glob("ucx/conda-meta/*.json")]
    packages = {each["name"]: each for each in (json.loads(path.read_text()) for path in records)}
    allowed = {library_name(file) for name in BUNDLED_PACKAGES for file in packages[name]["files"]}
    for library in (tree / BUNDLE).iterdir():
        if library_name(library.name) not in allowed:
            sys.exit(
                f"{library.name} would be bundled. If that is meant, add it to BUNDLED_PACKAGES. "
                "If it must be the host's, list all that is called of it in deploy/wheel/*.c."
            )
    (metadata,) = tree.glob("*.dist-info")
    for name in BUNDLED_PACKAGES + INLINED_PACKAGES:
        notices = Path(packages[name]["extracted_package_dir"], "info", "licenses")
        if not notices.exists():
            sys.exit(f"conda's cache no longer has {notices}; delete {work}, and build again")
        folder = f"{name}-{packages[name]['version']}"
        shutil.copytree(notices, metadata / "licenses" / "bundled" / folder)


def library_name(file: str) -> str:
    """Its name with no folder, version or hash: libssl for lib/libssl-0123abcd.so.3."""
    return re.split(r"[-.]", Path(file).name)[0]


def repair(work: Path, wheel: Path, destination: Path, scratch: Path) -> Path:
    run("auditwheel", "repair", "--plat", PLATFORM, "--only-plat", "--wheel-dir", scratch, wheel)
    (audited,) = scratch.glob("*.whl")
    run("wheel", "unpack", "--dest", scratch / "unpacked", audited)
    (tree,) = (scratch / "unpacked").iterdir()
    add_notices(tree, work)
    rename_bundled_symbols(tree, scratch)
    for binary in find_binaries(tree):
        keep_relative_search_paths(binary)
        erase_path(binary, work)
    run("wheel", "pack", "--dest-dir", destination, tree)
    return destination / audited.name


if __name__ == "__main__":
    work, wheel, destination = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch:
        print(repair(work, wheel, destination, Path(scratch)))
