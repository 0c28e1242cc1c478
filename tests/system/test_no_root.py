"""The guest kernel, for an ordinary user."""

from pathlib import Path

import pytest
from helpers import BIN
from unprivileged import UID, run_as_user


@pytest.mark.guest
def test_an_ordinary_user_is_root_in_a_guest_and_owns_what_it_writes():
    script = "cat /proc/self/uid_map /proc/net/ip_mr_vif >out/seen"
    done = run_as_user(BIN / "mcastlab", "guest", "--out", "out", "sh", "-c", script, input="")
    assert done.returncode == 0, done.stderr
    seen = Path("out/seen")
    assert seen.read_text().split()[:4] == ["0", "0", "4294967295", "Interface"]
    assert seen.stat().st_uid == UID
