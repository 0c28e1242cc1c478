"""All that the roles are to do on each host, as plain data. No role works out an address or a route."""

import hashlib
import json
import shlex
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from mcastlab.backends.hosts.assignment import (
    COPIES_FOLDER,
    PACKAGES,
    Assignment,
    Facts,
    has_program,
)
from mcastlab.backends.impairers import netem
from mcastlab.forwarders.base import KEY_FILE, Service
from mcastlab.plan import linux
from mcastlab.plan.model import Node
from mcastlab.system import programs

# A script of the role mcastlab_plan.
_TRY_INSTALLED = "mcastlab-try"


def _service(service: Service | None) -> dict[str, Any] | None:
    return (
        asdict(service) | {"key_file": KEY_FILE if service.needs_key else None} if service else None
    )


def node_config(job: Assignment, node: Node) -> dict[str, Any]:
    plan, impairments = job.plan, job.plan.impairments()
    tc = [
        command
        for port in node.interfaces
        for command in netem.commands(
            port.name, netem.layers(impairments[node.name, port.peer]), port.mtu
        )
    ]
    config = {
        "sysctls": linux.sysctls(plan, node),
        "ports": [
            {
                "nic": job.places[node.name].nics[port.peer],
                "name": port.name,
                "mac": port.mac,
                "mtu": port.mtu,
                "peer_mac": plan.nodes[port.peer].towards(node.name).mac,
            }
            for port in node.interfaces
        ],
        "ip_script": linux.ip_script(plan, node),
        "bridge_script": linux.bridge_script(plan, node),
        "forwarder": _service(job.forwarder.service(plan, node)),
        "netem": _service(Service(commands=tc) if tc and job.impairer == "netem" else None),
    }
    digest = hashlib.sha256(
        json.dumps([config, plan.mode, job.forwarder_name, job.copies]).encode()
    )
    return config | {"digest": digest.hexdigest()}


def host_config(
    job: Assignment, host: str, facts: Facts, tools: Mapping[str, frozenset[str]]
) -> dict[str, Any]:
    nodes = {name: node_config(job, job.plan.nodes[name]) for name in job.played_by(host)}
    services = {name: node["forwarder"] for name, node in nodes.items() if node["forwarder"]}
    of_forwarder = job.forwarder.programs if services else ()
    of_tester = ["mcastperf", "mcastwire"] if job.impairer == "userspace" else ["mcastperf"]
    wanted = ["ip", "tc", "bridge", *of_tester, *of_forwarder] if nodes else []
    wanted += [tool for name in nodes for tool in tools.get(name, ())]
    lacking = [program for program in wanted if not has_program(facts, program)]
    copies = {
        program: programs.find(program) or "" for program in lacking if program not in PACKAGES
    }
    own_test = job.forwarder.self_test(job.plan) if job.forwarder.self_test else None
    tests = {own_test[0]: own_test} if own_test else {}
    # How each is started on the host. The lab's own are static. Others may lack a library there.
    starts = {program: [path] for program, path in copies.items() if program not in programs.OWN}
    starts |= {
        program: [_TRY_INSTALLED, program]
        for program in of_forwarder
        if has_program(facts, program)
    }
    return {
        "nodes": nodes,
        "packages": sorted({PACKAGES[program] for program in lacking if program in PACKAGES}),
        "programs": copies,
        "forwarder_programs": [path for program, path in copies.items() if program in of_forwarder],
        "forwarder_files": {path: f"{COPIES_FOLDER}{path}" for path in job.copies if services},
        "tester_programs": [path for program, path in copies.items() if program in of_tester],
        "programs_to_try": {
            program: shlex.join(
                [*start, *tests.get(program, job.forwarder.version_command(program))[1:]]
            )
            for program, start in starts.items()
        },
        "forwarder": job.forwarder_name if services else None,
        "key_holder": next(
            (name for name, service in services.items() if service["key_file"]), None
        ),
        "is_impaired": any(node["netem"] for node in nodes.values()),
    }
