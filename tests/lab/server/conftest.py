import pytest
from serving import serving

from mcastlab import Lab, load


@pytest.fixture(scope="module")
def lab():
    net = load("tree:2,2")
    net.groups = [*(f"239.1.1.{number}" for number in range(1, 51)), "232.1.1.1", "ff0e::1"]
    with Lab(net, impairer="userspace") as lab:
        yield lab


@pytest.fixture
def server(lab):
    with serving(lab, "--connection-file", "server.csv", "--interval", "50ms") as server:
        yield server
        assert server.poll() is None
