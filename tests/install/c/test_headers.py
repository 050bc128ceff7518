"""The public headers, under each compiler and with warnings as errors."""

import shutil
from pathlib import Path

import pytest

from harness import ROOT

FOLDERS = [ROOT / "common/include", ROOT / "worker/include"]
INCLUDES = [f"-I{folder}" for folder in FOLDERS]
WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror"]
STRICT = [*INCLUDES, *WARNINGS, "-Wpedantic", "-Wundef", "-fsyntax-only"]

USES_THE_MACROS = """
#include <muster/worker.h>
int connect_and_open(muster_worker **worker, muster_dataset **dataset)
{
    return muster_connect(MUSTER_OPTIONS(.rank = 1, .world_size = 4), worker, NULL) ||
           muster_open(*worker, "val", MUSTER_OPEN_OPTIONS(), dataset, NULL);
}
"""


@pytest.mark.parametrize(
    "compiler", ["gcc -std=c11", "clang -std=c11", "g++ -std=c++17", "clang++ -std=c++17"]
)
def test_each_header_compiles_by_itself(launch, compiler):
    headers = [header for folder in FOLDERS for header in folder.glob("muster/*.h")]
    sources = [Path(header.stem + (".cpp" if "++" in compiler else ".c")) for header in headers]
    assert len(sources) == 3
    for source in sources:
        source.write_text(f"#include <muster/{source.stem}.h>\n" * 2)
    launch.run(*compiler.split(), *STRICT, *sources)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_macros_compile_as_c(launch, compiler):
    Path("macros.c").write_text(USES_THE_MACROS)
    launch.run(compiler, "-std=c11", *STRICT, "macros.c")


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_in_cpp_the_macros_name_what_to_write_and_that_compiles(launch, compiler, program):
    Path("macros.cpp").write_text(USES_THE_MACROS)
    refused = launch.run(compiler, "-std=c++17", *STRICT, "macros.cpp", status=1)
    assert "error: this macro is for C: in C++, zero the struct" in refused.stderr
    launch.run(compiler, "-std=c++17", *STRICT, program)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_the_cuda_example_compiles(launch):
    """Without -Wpedantic, which refuses the line directives that nvcc writes for any .cu file."""
    launch.run(
        *("nvcc", "-std=c++17", "-Werror=all-warnings", f"-Xcompiler={','.join(WARNINGS)}"),
        *(*INCLUDES, "-c", ROOT / "examples/cuda/scores.cu"),
    )
