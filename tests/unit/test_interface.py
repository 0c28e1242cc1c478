"""Every name, keyword, default, flag, playbook and column of a release is still there."""

import json

import pytest
from helpers import FROZEN
from interface import interface


@pytest.mark.parametrize(
    "release", sorted(FROZEN.parent.glob("interface_*.json")), ids=lambda path: path.stem
)
def test_nothing_that_was_released_has_gone(release):
    released = set(json.loads(release.read_text()))
    assert "mcastlab.Lab.__init__(tunnel='udp')" in released
    assert released - set(interface()) == set()
