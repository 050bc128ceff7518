"""The lists that are kept by hand, against what they list."""

import re

from harness import BUILD, MUSTER, ROOT


def test_libworker_exports_what_its_headers_declare_and_no_more(sh):
    includes = [f"-I{ROOT}/{part}/include" for part in ["worker", "common"]]
    header = sh("cc", "-E", *includes, ROOT / "worker/include/muster/worker.h")
    declared = set(re.findall(r"\b(muster_\w+)\(", header))
    assert "muster_push" in declared
    symbols = sh("nm", "--dynamic", "--defined-only", BUILD / "lib/libworker.so")
    exported = re.findall(r"^\w+ [^A] (.+)$", symbols, re.M)
    assert {symbol.split("@@MUSTER_")[0] for symbol in exported} == declared
    assert all("@@MUSTER_" in symbol for symbol in exported)


def test_the_manual_has_every_command_and_its_flags_and_no_others(sh):
    manual, muster = ROOT / "deploy/muster.1", MUSTER
    assert sh("mandoc", "-Tlint", "-Wwarning", manual) == ""
    parts = re.split(r"^\.S[hs] (.+)\n", manual.read_text(), flags=re.M)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))

    def flags_of(section):
        items = " ".join(re.findall(r"^\.It (.+)", sections[section], re.M))
        flags = {f"-{name}" for name in re.findall(r"\bFl (\S+)", items)}
        return flags.union(
            *map(flags_of, re.findall(r"^\.Sx (\w+ FLAGS)", sections[section], re.M))
        )

    commands = re.findall(r"^  ([a-z]+) ", sh(muster, "--help"), re.M)
    assert set(commands) == {name for name in sections if name.islower()}
    for command in commands:
        flags = re.findall(r"^  (-[a-z-]+)", sh(muster, command, "--help"), re.M)
        assert set(flags) == flags_of(command), command
