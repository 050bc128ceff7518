"""The check of layers and circles, on a tiny tree that is right and on trees with one fault."""

import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RIGHT = {
    "CMakeLists.txt": f"""
        cmake_minimum_required(VERSION 3.20)
        project(tiny C)
        set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
        include("{HERE.parents[1]}/cmake/layers.cmake")
        muster_add_layers(common/low server/high)
    """,
    "common/low/CMakeLists.txt": "muster_layer(SOURCES a.c b.c)",
    "common/low/a.h": "void a(void);",
    "common/low/a.c": "void b(void); void a(void) { b(); }",
    "common/low/b.c": "void b(void) {}",
    "server/high/CMakeLists.txt": "muster_layer(USES common/low SOURCES c.c)",
    "server/high/c.h": "void c(void);",
    "server/high/c.c": '#include "common/low/a.h"\nvoid c(void) { a(); }',
}


@pytest.mark.parametrize(
    ("path", "text", "fault"),
    [
        ("common/low/b.c", RIGHT["common/low/b.c"], None),
        ("common/low/a.h", '#include "server/high/c.h"\nvoid a(void);', "a.h includes server/high"),
        ("common/low/b.c", '#include "../../server/high/c.h"\n', "b.c includes server/high/c.h"),
        ("common/low/b.c", "void c(void); void d(void) { c(); }", "calls c in server/high/c.c"),
        ("common/low/b.c", "void a(void); void b(void) { a(); }", "in a circle"),
        ("server/stray.h", "", "server/stray.h is in no layer"),
    ],
)
def test_each_fault_is_found(tmp_path, path, text, fault):
    for name, content in (RIGHT | {path: text}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    for arguments in ["-B", "build"], ["--build", "build"]:
        subprocess.run(["cmake", *arguments], cwd=tmp_path, check=True, capture_output=True)
    command = [sys.executable, HERE / "layers.py", "build"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == (1 if fault else 0)
    assert fault in done.stderr if fault else not done.stderr
