"""A job is the same after its way to another process."""

import json
import subprocess
import sys
from pathlib import Path

import numpy
import pytest

from mcastlab import LabError, Study, load
from mcastlab.experiment.job import Job
from mcastlab.experiment.model import Benchmarks, Multicast, Programs, Together
from mcastlab.experiment.one_network import on_one_network
from mcastlab.experiment.studies import expand
from mcastlab.forwarders.planning import plan_variant
from mcastlab.spec.app import App
from mcastlab.spec.job_settings import JobSettings
from mcastlab.spec.pair_test import PairTest
from mcastlab.spec.thresholds import Thresholds
from mcastlab.spec.traffic import Traffic
from mcastlab.spec.variant import Variant

NO_TEXT = "caf\udce9"
SETTINGS = JobSettings(
    "netns", "auto", "auto", None, 1, 1, 2, Thresholds(), Path(NO_TEXT), False, None, False, False
)


def travelled(job):
    return Job.parse(json.loads(json.dumps(job.dump())))


def a_study():
    net = load("tree_e")
    net.at("100ms", "impair", "p3", "p5", loss="1%")
    router = next(node for node in net.nodes if node.role == "router")
    variants = {
        "ip": {"mode": "native", "rendezvous": router, "group": "ff3e::1"},
        "star": {
            "mode": "overlay",
            "tree": lambda peers: dict.fromkeys(peers.names[1:], peers.root),
        },
        "spt": {"mode": "overlay", "tree": "spt", "fanout": numpy.int64(3), "recover": "50ms"},
    }
    impairments = [{}, {"delay": "2ms", "rate": "1mbit"}]
    return expand(
        Study(
            "s",
            topologies=[net],
            variants=variants,
            impairments=impairments,
            repeats=2,
            per_hop=True,
        )
    )


def test_every_kind_of_work_arrives_as_itself_with_secrets_and_names_that_are_no_text():
    net, traffic = load("chain_a"), Traffic.of(64, 100, 10)
    net.container("rx2", "image", environment={"TOKEN": "secret"})
    net.app("tx", ["./feed", NO_TEXT])
    work = [
        Multicast("tx", traffic),
        Together(traffic),
        PairTest.parse("tcp tx rx2 --connections 4"),
        Benchmarks(("latency",), {"payload": [64], "max_pps": 10.5}),
        Programs((App("tx", (NO_TEXT,)),), None, (), True),
    ]
    planned = [(Variant("native"), plan_variant(Variant("native"), net))]
    job = Job(on_one_network("n", net, planned, work, 2), SETTINGS, Path("/", NO_TEXT), [NO_TEXT])
    arrived = travelled(job)
    assert arrived == job
    plan = arrived.experiment.blueprints[0].plan
    assert plan.nodes["rx2"].container.environment == {"TOKEN": "secret"}
    assert "secret" not in plan.model_dump_json()


def test_a_machine_gets_the_plans_of_its_batch_and_no_others():
    study = a_study()
    assert len(study.blueprints) == 6
    for batch in study.batches:
        part = travelled(Job(study.only(batch), SETTINGS)).experiment
        assert (part.cells, len(part.blueprints), part.per_hop) == (batch.cells, 3, True)
        assert [part.blueprints[run.blueprint] for run in part.batches[0].variant_runs] == [
            study.blueprints[run.blueprint] for run in batch.variant_runs
        ]


def test_a_machine_needs_only_the_bundles_libraries_to_make_a_jobs_labs():
    script = """
import json, sys
sys.modules.update(dict.fromkeys(["yaml", "networkx", "numpy", "rich", "matplotlib"]))
from mcastlab.cli.worker import Job
job = Job.parse(json.load(sys.stdin))
print(*(job.lab(run, None).plan.mode for run in job.experiment.batches[0].variant_runs))
"""
    sent = json.dumps(Job(a_study(), SETTINGS).dump()).encode()
    printed = subprocess.check_output([sys.executable, "-c", script], input=sent)
    assert printed == b"native overlay overlay\n"


def test_a_job_that_is_not_whole_is_refused():
    data = Job(a_study(), SETTINGS).dump()
    del data["experiment"]["batches"][0]["variant_runs"][0]["cells"][0]["work"]["traffic"]
    with pytest.raises(LabError, match="another version"):
        Job.parse(data)
