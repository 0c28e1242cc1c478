"""A YAML study, measured and resumed."""

import pytest
from helpers import cli, stored

STUDY = """\
topologies:
  - senders: [tx]
    routers: [no]
    receivers: [rx]
    links: [[tx, no], {ends: [no, rx], delay: 20ms}]
variants: {ip: native}
traffic: {pps: 200, count: 40}
thresholds: {max_p99: 10ms, max_loss: 100%}
"""


@pytest.mark.timed
def test_its_thresholds_hold_unless_a_flag_overrides_them_and_it_resumes(tmp_path):
    (path := tmp_path / "slow.yml").write_text(STUDY)
    out = tmp_path / "out"
    done = cli("study", path, "--out", out, "--retries", 0, "--max-loss", "50%")
    assert done.returncode == 1, done.stderr
    first = stored(out)
    limits = {check["metric"]: check["limit"] for check in first["checks"]}
    assert limits == {"loss": 0.5, "p99_us": 10_000}
    assert cli("study", "slow.yml", "--resume", out, cwd=tmp_path).returncode == 1
    assert [trial["started"] for trial in stored(out)["trials"]] == [first["trials"][0]["started"]]
