"""TLS does not depend on the host's openssl.cnf, or on when the host program ends a worker."""

import pytest

from harness import DEADLINE_SECONDS, SCRIPTED_RANK, run_muster
from harness.aggregator import ScriptedRank

TLS_SETTINGS = "ssl_conf = ssl\n[ssl]\nsystem_default = tls\n[tls]\n"
CONFIGURATIONS = {
    "old protocol": TLS_SETTINGS + "MaxProtocol = TLSv1.2\nProtocol = -TLSv1.3",
    "other algorithms": TLS_SETTINGS
    + "Ciphersuites = TLS_AES_256_GCM_SHA384\nGroups = P-384\nCipherString = DEFAULT@SECLEVEL=5\n"
    + "SignatureAlgorithms = RSA+SHA1",
    "padding and tickets": TLS_SETTINGS + "RecordPadding = 16384\nNumTickets = 9",
    "client certificates": TLS_SETTINGS + "VerifyMode = Require",
    "no algorithms": "providers = all\n[all]\nnull = null\n[null]\nactivate = 1",
    "absent FIPS module": "alg_section = choice\n[choice]\ndefault_properties = fips=yes",
    "unknown setting": TLS_SETTINGS + "NoSuchSetting = 1\nGroups = no-such-group",
    "malformed": "[unclosed",
}


def write_configuration(directory, text):
    (directory / "openssl.cnf").write_text(f"openssl_conf = top\n[top]\n{text}\n")
    return str(directory / "openssl.cnf")


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_a_job_runs_whatever_openssl_cnf_restricts(serve, tmp_path, name):
    path = write_configuration(tmp_path, CONFIGURATIONS[name])
    server = serve(OPENSSL_CONF=path)
    server.rank(OPENSSL_CONF=path, MUSTER_TRANSPORT="tcp").do("open").push([1, 2]).do("finish")
    server.wait_for_state("sealed")
    assert server.dataset()["rows"] == 2


def test_an_openssl_cnf_that_forbids_openssl_to_start_is_named(server, tmp_path):
    path = tmp_path / "openssl.cnf"
    path.write_text("config_diagnostics = 1\nopenssl_conf = top\n[top]\nabsent_module = x\n")
    done = run_muster("ls", OPENSSL_CONF=str(path), **server.variables)
    assert done.returncode == 1
    assert "mend its openssl.cnf" in done.stderr


def test_an_exit_handler_from_before_the_connection_can_still_push(server):
    command = [SCRIPTED_RANK, server.address, server.token, 0, 1]
    process = server.start_client(*command, MUSTER_TRANSPORT="tcp")
    ScriptedRank(process).do("close_at_exit; connect; open").push([1])
    process.communicate(timeout=DEADLINE_SECONDS)
    assert process.returncode == 0
    server.wait_for_state("sealed")
    assert server.dataset()["rows"] == 2
