import os
from pathlib import Path

import pytest

from harness import MUSTER

ROOT, USER = 0, 7117


@pytest.mark.parametrize(
    ("owner", "mode", "status"),
    [(ROOT, 0o440, 0), (ROOT, 0o660, 1), (ROOT, 0o444, 1), (USER, 0o640, 1)],
)
def test_only_root_may_share_a_secret_and_only_for_a_group_to_read(sh, owner, mode, status):
    Path("secret").write_text("a long enough secret\n")
    os.chown("secret", owner, USER)
    os.chmod("secret", mode)
    sh(MUSTER, "token", "--secret-file=secret", "job", status=status)
