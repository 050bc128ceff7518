"""What a wheel holds."""

import os
import re
import subprocess
import zipfile
from pathlib import Path

import pytest

from harness import BUILD, ROOT

TOOLS = BUILD / "wheel" / "tools" / "bin"


def tool(name, *arguments):
    variables = os.environ | {"PATH": f"{TOOLS}:{os.environ['PATH']}"}
    return subprocess.check_output([TOOLS / name, *arguments], env=variables, text=True)


def symbols(binary, *flags):
    lines = tool("x86_64-conda-linux-gnu-nm", "-DP", *flags, binary).splitlines()
    return {name: kind for name, kind, *_ in map(str.split, lines)}


@pytest.fixture
def binaries(wheel):
    zipfile.ZipFile(wheel).extractall()
    files = (path for path in Path().rglob("*") if path.is_file())
    found = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    assert {"muster", "libworker.so.0", "verbs.so", "ucx.so"} <= {path.name for path in found}
    return found


def test_auditwheel_accepts_it(wheel):
    assert wheel.name.endswith("-manylinux_2_28_x86_64.whl")
    verdict = " ".join(tool("auditwheel", "show", wheel).split())
    assert 'consistent with the following platform tag: "manylinux_2_28_x86_64"' in verdict


def test_it_has_types_and_nothing_that_only_a_system_installation_has(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {"muster/py.typed", "muster/_native.pyi"} <= set(names)
    assert not [n for n in names if n.endswith((".service", ".conf", "/muster.1", "/settings"))]


def test_no_file_names_the_build(wheel):
    archive = zipfile.ZipFile(wheel)
    assert not [n for n in archive.namelist() if os.fsencode(f"{ROOT}/") in archive.read(n)]


def test_libraries_are_searched_for_only_inside_it(binaries):
    inside = {Path("muster/lib").resolve(), Path("muster_eval.libs").resolve()}
    for binary in binaries:
        for entry in tool("patchelf", "--print-rpath", binary).strip().split(":"):
            assert entry.startswith("$ORIGIN"), binary
            assert Path(entry.replace("$ORIGIN", str(binary.parent))).resolve() in inside, binary


def test_no_other_library_in_a_process_can_take_or_lose_a_call(binaries):
    """Outside glibc and Python, every symbol that it defines or needs is Muster's own."""
    own = r"(muster_|PyInit__native|_?_(bss_start|edata|end|init|fini)$)"
    for binary in binaries:
        for name, kind in symbols(binary).items():
            is_needed = kind in "Uv" and re.match(r"_?Py|.*@GLIBC_", name)
            is_of_program = binary.name == "muster" and kind != "U"
            assert re.match(own, name) or is_needed or is_of_program or kind in "Aw", (binary, name)


def test_others_code_has_its_notices_and_muster_has_no_licence(wheel):
    archive = zipfile.ZipFile(wheel)
    notices = {
        found[1]: archive.read(name).decode()
        for name in archive.namelist()
        if (found := re.search(r"dist-info/licenses/bundled/(.*)-[\d.]+/.", name))
    }
    bundled = {re.split(r"[-_.]", n.split("/")[1])[0] for n in archive.namelist() if ".libs/" in n}
    assert bundled == {"libcrypto", "libssl", "libevent", "libjansson", "libutf8proc"}
    assert set(notices) >= {"openssl", "libevent", "jansson", "libutf8proc", "xxhash"}
    assert all("copyright" in text.lower() for text in notices.values())
    (metadata,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
    assert not re.search(r"(?m)^License", archive.read(metadata).decode().split("\n\n")[0])
