"""The emulator's side of what tests/system/test_hosts.py asks of physical hosts."""

import anywhere
import pytest
from helpers import cli

pytestmark = pytest.mark.timed


def test_events_tests_and_captures():
    anywhere.check_events_tests_and_captures(cli)


def test_benchmarks():
    anywhere.check_benchmarks(cli)


def test_routing():
    anywhere.write_two_cores()
    anywhere.check_routing(cli)


def test_users_programs():
    anywhere.check_users_programs(cli)
