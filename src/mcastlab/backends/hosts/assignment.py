"""One network on physical hosts, once it is known that they can build it."""

import platform
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from mcastlab.backends.description import describe_machine
from mcastlab.backends.hosts.inventory import HostedNode
from mcastlab.backends.network import Blueprint
from mcastlab.backends.selection import substitute_notice
from mcastlab.errors import InputError, LabError
from mcastlab.forwarders.base import Forwarder
from mcastlab.forwarders.choice import substitute_for, wanted_forwarder
from mcastlab.forwarders.files import files_to_copy, using_copies
from mcastlab.plan.model import Plan
from mcastlab.results import Environment, Substitute
from mcastlab.spec.model import Model
from mcastlab.system import environment, programs
from mcastlab.system.abilities import ABILITIES

RUNTIME = "hosts"
COPIES_FOLDER = Path("/opt/mcastlab-node/copies")
# The programs that a host installs from its own packages. It gets others from the controller.
PACKAGES = {"ip": "iproute2", "tc": "iproute2", "bridge": "iproute2", "nft": "nftables"}
# What mcastlab_inspect found, and under "failed_copies" why some programs do not start there.
Facts = Mapping[str, Any]


class Assignment(Model):
    """The roles hand it back, unread, to the controller's later steps."""

    plan: Plan
    forwarder_name: str
    # What it is found by: its name, or a plug-in's source.
    forwarder_source: str
    # The digest of each of a plug-in's files that the hosts get, by its path on the controller.
    copies: dict[str, str]
    substitute: Substitute | None
    impairer: str
    places: dict[str, HostedNode]
    machines: dict[str, Environment]

    @cached_property
    def forwarder(self) -> Forwarder:
        wanted = wanted_forwarder(self.plan, self.forwarder_source)
        if self.substitute and isinstance(wanted.substitute, Forwarder):
            wanted = wanted_forwarder(self.plan, wanted.substitute)
        return using_copies(wanted, self.copies, COPIES_FOLDER)

    def played_by(self, host: str) -> list[str]:
        return [name for name, place in self.places.items() if place.host == host]


def check_suits_hosts(plan: Plan) -> None:
    if any(node.container for node in plan.nodes.values()):
        raise InputError("physical hosts run no containers.")


def has_program(facts: Facts, program: str) -> bool:
    """The lab's own are always copied, so that they are of the controller's version."""
    return program not in (*programs.OWN, programs.FRR) and program in facts["programs"].split()


def _lacks(ability: str, hosts: list[str], facts: Mapping[str, Facts]) -> list[str]:
    title, option = ABILITIES[ability].title, ABILITIES[ability].kernel_option
    reasons = ((host, facts[host]["obstacles"][ability]) for host in dict.fromkeys(hosts))
    return [
        f"{title}, which the kernel of {host} lacks ({option}: {reason})"
        for host, reason in reasons
        if reason
    ]


def _why_it_does_not_start(program: str, host: str, reason: str, *, is_a_copy: bool) -> str:
    if program == programs.FRR:
        return f"{host}: {reason}."
    if is_a_copy:
        return (
            f"{host} has no {program}, and the controller's does not start there ({reason}). "
            f"Install it on {host}."
        )
    return f"{host} has a {program} of its own that does not start ({reason}). Repair or remove it."


def _forwarder_lacks(
    plan: Plan, forwarder: Forwarder, places: Mapping[str, HostedNode], facts: Mapping[str, Facts]
) -> list[str]:
    hosts = [places[name].host for name in forwarder.services(plan)]
    needs = forwarder.kernel_needs(plan)
    lacks = [
        f"{forwarder.name} needs {lack}." for need in needs for lack in _lacks(need, hosts, facts)
    ]
    for program in forwarder.programs:
        without = [host for host in dict.fromkeys(hosts) if not has_program(facts[host], program)]
        missing = programs.missing([program], forwarder.packages)
        if without and program not in PACKAGES and missing:
            lacks.append(
                f"{', '.join(without)} would get the controller's {program}, but {missing}."
            )
        lacks += [
            _why_it_does_not_start(program, host, reason, is_a_copy=host in without)
            for host in dict.fromkeys(hosts)
            if (reason := facts[host]["failed_copies"].get(program))
        ]
    return lacks


def _host_faults(host: str, facts: Facts) -> list[str]:
    faults = [f"{host}: {nic} {reason}." for nic, reason in facts["nic_obstacles"].items()]
    if not facts["is_root"]:
        faults.append(
            f"{host}: the lab needs root there. Log in as root, or as a user who may sudo."
        )
    if facts["architecture"] != platform.machine():
        faults.append(
            f"{host} is {facts['architecture']}, and the lab's programs are for {platform.machine()}."
        )
    return faults


def _other_faults(
    blueprint: Blueprint,
    impairer: str,
    places: Mapping[str, HostedNode],
    facts: Mapping[str, Facts],
) -> Iterator[str]:
    plan, hosts = blueprint.plan, list(dict.fromkeys(place.host for place in places.values()))
    for host in hosts:
        yield from _host_faults(host, facts[host])
    impaired = [ends for ends, impairment in plan.impairments().items() if impairment]
    impaired += [ends for event in plan.events if event.fields for ends in event.directions()]
    impairing = [places[source].host for source, _ in impaired]
    if impairer == "netem":
        for lack in _lacks("netem", impairing, facts):
            yield f"impairments need {lack}. With --impairer userspace, mcastwire does its work."
    else:
        yield from (f"mcastwire needs {lack}." for lack in _lacks("tap", impairing, facts))
    yield from (f"a node needs {lack}." for lack in _lacks("namespaces", hosts, facts))
    for name, tools in blueprint.tools.items():
        host = places[name].host
        for tool in sorted(tools - PACKAGES.keys()):
            if not has_program(facts[host], tool):
                yield f"{host} has no {tool}, which this run needs. Install it there."


def _describe_host(host: str, facts: Facts, controller: Environment) -> Environment:
    versions = {name: controller.versions[name] for name in ("mcastlab", "mcastperf")}
    return controller.model_copy(
        update={
            "machine": host,
            **{name: facts[name] for name in ("system", "cpu_model", "cpus", "kernel_limits")},
            "emulated_cpu": environment.is_emulated_cpu() or "QEMU TCG" in facts["cpu_model"],
            "versions": versions | {name: facts[name] for name in ("linux", "python")},
            "command": [],
        },
        deep=True,
    )


def assign(
    blueprint: Blueprint, impairer: str, places: dict[str, HostedNode], facts: Mapping[str, Facts]
) -> Assignment:
    """Raises with everything that keeps these hosts from building the blueprint."""
    plan, asked = blueprint.plan, blueprint.forwarder
    forwarder, substitute = wanted_forwarder(plan, asked), None
    lacks = _forwarder_lacks(plan, forwarder, places, facts)
    if lacks and (other := substitute_for(forwarder, asked)):
        wanted, forwarder = forwarder, wanted_forwarder(plan, other)
        substitute = substitute_notice(wanted, forwarder, lacks[0])
        lacks = _forwarder_lacks(plan, forwarder, places, facts)
    if faults := [*_other_faults(blueprint, impairer, places, facts), *lacks]:
        raise LabError(str(InputError(*dict.fromkeys(faults))))
    controller = describe_machine(RUNTIME, impairer, 0)
    return Assignment(
        plan=plan,
        forwarder_name=forwarder.name,
        forwarder_source=forwarder.source or forwarder.name,
        copies=files_to_copy(forwarder, plan),
        substitute=substitute,
        impairer=impairer,
        places=places,
        machines={host: _describe_host(host, found, controller) for host, found in facts.items()},
    )
