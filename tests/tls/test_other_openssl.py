"""Muster shares a process with other users of OpenSSL."""

import re
import subprocess

import pytest

from harness import BUILD

OTHERS = "import hashlib, ssl, pyarrow.parquet, torch"
SCRIPT = """
def send_through_pythons_tls(text):
    '''Uses TLS 1.2 with no authentication, which Muster's own settings would refuse.'''
    ends, pipes = [], [ssl.MemoryBIO(), ssl.MemoryBIO()]
    for is_server in False, True:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers("AECDH-AES128-SHA:@SECLEVEL=0")
        ends.append(context.wrap_bio(pipes[is_server], pipes[not is_server], is_server))
    for end in 3 * ends:
        try:
            end.do_handshake()
        except ssl.SSLWantReadError:
            pass
    ends[0].write(text)
    return ends[1].read()

with muster.open("val", {"mean": "mean(x)"}) as out:
    for row in range(4):
        out.push(id=[row], x=torch.tensor([float(row)]))
        assert send_through_pythons_tls(b"text") == b"text"
        assert hashlib.md5(b"").hexdigest() == "d41d8cd98f00b204e9800998ecf8427e"
        out.flush()
pyarrow.parquet.write_table(pyarrow.table(out.result().table()), "val.parquet")
print(out.result()["mean"], pyarrow.parquet.read_table("val.parquet").num_rows)
"""


@pytest.mark.parametrize(
    "imports",
    [f"{OTHERS}, muster", f"import muster; muster.open('early').finish(); {OTHERS}"],
    ids=["muster last", "muster first"],
)
def test_pythons_tls_torch_and_pyarrow_work_beside_it(launch, tmp_path, imports):
    (tmp_path / "both.py").write_text(imports + SCRIPT)
    done = launch.python(tmp_path / "both.py", MUSTER_TRANSPORT="tcp")
    assert (done.stdout, done.stderr) == ("1.5 4\n", "")


def test_pythons_own_openssl_is_loaded_before_the_extension_could_load_another(launch):
    loaded = launch.python("import sys; print(*sys.modules)").stdout.split()
    assert loaded.index("_ssl") < loaded.index("muster._native")


def exports(*libraries):
    command = ["nm", "-D", "--defined-only", "--format=just-symbols", *libraries]
    return {name.partition("@")[0] for name in subprocess.check_output(command, text=True).split()}


def test_no_library_exports_a_symbol_of_openssl():
    loaded = subprocess.check_output(["ldd", BUILD / "lib/libworker.so"], text=True)
    theirs = exports(*re.findall(r"=> (.*/lib(?:ssl|crypto)\.so\S*)", loaded))
    ours = exports(*BUILD.glob("lib/**/*.so"), *BUILD.glob("python/muster/_native.*.so"))
    assert {"SSL_new", "HMAC"} <= theirs and {"muster_open", "PyInit__native"} <= ours
    assert not ours & theirs
