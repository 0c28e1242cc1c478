import signal

import pytest

pytest.register_assert_rewrite("anywhere", "delivery", "plugins", "reader", "staying", "traces")
pytest.register_assert_rewrite("wire_counts")
pytest_plugins = ["pytester", "in_guest", "browsing", "relays", "voids"]


def pytest_addoption(parser):
    parser.addoption(
        "--renew", action="store_true", help="write what the tutorials print into their pages"
    )


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and the labs that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Tests run beside each other, and would spoil every trial.
    monkeypatch.setenv("MCASTLAB_RETRIES", "0")
    # The caller's options are not for a pytest that a test starts.
    for name in ("SUDO_UID", "SUDO_GID", "PYTEST_ADDOPTS"):
        monkeypatch.delenv(name, raising=False)
