"""Physical hosts as a backend. Ansible checks, provisions and tears down; trials go through agents."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcastlab.backends.description import describe_machine
from mcastlab.backends.hosts import ansible
from mcastlab.backends.hosts.agent import Agent, Handover
from mcastlab.backends.hosts.assignment import RUNTIME, Assignment, check_suits_hosts
from mcastlab.backends.hosts.inventory import VARIABLE, place_nodes
from mcastlab.backends.hosts.network import HostsNetwork
from mcastlab.backends.impairers.base import Impairer
from mcastlab.backends.impairers.netem import NetemImpairer
from mcastlab.backends.impairers.userspace import UserspaceImpairer
from mcastlab.backends.network import Blueprint, BuildContext, Built
from mcastlab.errors import InputError, LabError, Problems
from mcastlab.plan.model import Plan
from mcastlab.remote import values
from mcastlab.results import Environment, Results
from mcastlab.results.folder import RunFolder, make_folders
from mcastlab.spec.impairment import Impairment
from mcastlab.system import environment

# Names a folder in which the roles' controller steps find a blueprint, and leave its assignment.
EXCHANGE_VARIABLE = "MCASTLAB_REQUEST"
BLUEPRINT_FILE, ASSIGNMENT_FILE = "blueprint", "assignment"


def check_inventory(plan: Plan, inventory: Path) -> None:
    """Raises if the inventory cannot play the plan. It contacts no host."""
    problems = Problems()
    with problems.catching():
        check_suits_hosts(plan)
    with problems.catching():
        hosts = ansible.read_inventory(inventory)
        with problems.catching(str(inventory)):
            place_nodes(
                plan, {name: variables.get(VARIABLE, {}) for name, variables in hosts.items()}
            )
    problems.raise_if_any()


def impairer_on_hosts(asked: str) -> str:
    """Returns netem unless userspace is asked for: hosts get no substitute."""
    return "userspace" if asked == "userspace" else "netem"


def connect(handovers: Mapping[str, Handover], resources: ExitStack) -> list[Agent]:
    return [resources.enter_context(closing(Agent(host, how))) for host, how in handovers.items()]


def _describe(results: Results, assignment: Assignment) -> None:
    hosts, machine = (
        {name: place.host for name, place in assignment.places.items()},
        results.environment,
    )
    if results.trials and machine.hosts != hosts:
        raise InputError("the run in that folder was on other hosts. Choose another folder.")
    senders_host = assignment.machines[hosts[assignment.plan.named("sender")[0]]]
    for name in ("machine", "system", "cpu_model", "cpus", "kernel_limits"):
        setattr(machine, name, getattr(senders_host, name))
    machine.versions = (machine.versions if machine.hosts else {}) | senders_host.versions
    machine.emulated_cpu = any(host.emulated_cpu for host in assignment.machines.values())
    machine.hosts, results.machines = hosts, assignment.machines


def _note_versions(results: Results, network: HostsNetwork) -> None:
    plan, forwarder, machine = network.plan, network.forwarder, results.environment
    is_continued = any(trial.forwarder == forwarder.name for trial in results.trials)
    if node := next(
        (node for node in network.nodes.values() if forwarder.service(plan, node.planned)), None
    ):
        for program in forwarder.programs:
            done = node.run(forwarder.version_command(program))
            now = environment.version_in(done.stdout + done.stderr)
            # A host's own program is not among the controller's files, which resuming compares.
            if is_continued and (before := machine.versions.get(program)) not in (None, now):
                raise InputError(
                    f"the run in that folder was with {program} {before}, not {now}. "
                    "Choose another folder."
                )
            machine.versions[program] = now


def _trim(
    network: HostsNetwork, impairer: Impairer, kept: Mapping[tuple[str, str], Impairment]
) -> None:
    def trim(name: str) -> None:
        node = network.nodes[name]
        for interface in node.planned.interfaces:
            impairer.trim(node, interface.name, kept.get((name, interface.peer), Impairment()))

    network.on_each_node(trim)


@contextmanager
def _borrowing(network: HostsNetwork, impairer: Impairer) -> Iterator[None]:
    """Clears the links for the runner to impair. Only a clean end leaves them as provisioned."""
    planned = network.plan.impairments()
    if not (any(planned.values()) or network.plan.has_events or network.plan.reroute_s is not None):
        yield
        return
    network.mark_as_provisioned(False)
    _trim(network, NetemImpairer(), {})
    yield
    _trim(network, impairer, planned if isinstance(impairer, NetemImpairer) else {})
    network.mark_as_provisioned(True)


def _logs_folder(context: BuildContext) -> Path:
    if context.folder is None:
        raise InputError("physical hosts need out, a folder for the run's files.")
    return context.folder / "ansible"


@dataclass(frozen=True)
class ProvisionedHosts:
    """Hosts that a playbook has provisioned, and that stay so."""

    assignment: Assignment
    agents: Sequence[Agent]

    def check(self, blueprint: Blueprint, progress: Callable[[str], None]) -> None:
        """Does nothing, since the playbook has checked the hosts."""

    def describe(self, seed: int, command: list[str] | None = None) -> Environment:
        return describe_machine(RUNTIME, self.assignment.impairer, seed, command)

    def build(self, blueprint: Blueprint, context: BuildContext) -> Built:
        machine = context.results.environment
        _describe(context.results, self.assignment)
        network = HostsNetwork(self.assignment, self.agents)
        network.attach(context, _logs_folder(context).parent)
        _note_versions(context.results, network)
        impairer = (
            NetemImpairer()
            if self.assignment.impairer == "netem"
            else UserspaceImpairer(machine.seed)
        )
        context.resources.enter_context(_borrowing(network, impairer))
        return Built(network, impairer, self.assignment.substitute, None)


class _Provisioning:
    """Follows the playbook that provisions the hosts and starts their agents."""

    def __init__(self, inventory: Path, context: BuildContext) -> None:
        self._inventory, self._context, self._logs = inventory, context, _logs_folder(context)
        self._has_changed_hosts = False
        self.handovers: dict[str, Handover] = {}

    def _on_task(self, task: Mapping[str, Any]) -> None:
        self._has_changed_hosts |= task.get("role") == "mcastlab_node"
        self._context.progress(task["name"].rpartition(" : ")[2])

    def _on_result(self, host: str, result: Mapping[str, Any]) -> None:
        if "handover" in result:
            self.handovers[host] = Handover.model_validate(result["handover"])

    def play(self, blueprint: Blueprint, impairer: str) -> Assignment:
        make_folders(self._logs)
        try:
            wanted = values.dump(tuple[Blueprint, str], (blueprint, impairer))
            (self._logs / BLUEPRINT_FILE).write_text(json.dumps(wanted))
            ansible.play(
                "attach.yml",
                self._inventory,
                self._logs,
                variables={EXCHANGE_VARIABLE: str(self._logs)},
                on_task=self._on_task,
                on_result=self._on_result,
            )
            return Assignment.model_validate_json((self._logs / ASSIGNMENT_FILE).read_bytes())
        finally:
            for name in (BLUEPRINT_FILE, ASSIGNMENT_FILE):
                (self._logs / name).unlink(missing_ok=True)

    def tear_down(self, _kind: object, earlier: BaseException | None, _traceback: object) -> None:
        try:
            if self._has_changed_hosts or isinstance(earlier, KeyboardInterrupt):
                self._context.progress("tearing down")
                ansible.play("teardown.yml", self._inventory, self._logs)
        except LabError as error:
            message = f"Not every host is as it was. Run the playbook teardown.yml once this is mended: {error}"
            if earlier is None:
                raise LabError(message) from error
            self._context.announce(message)
        finally:
            RunFolder(self._logs.parent).adopt("ansible/**/")


class Hosts:
    """The hosts of an inventory, which are provisioned for one lab and torn down after it."""

    def __init__(self, inventory: Path, impairer: str) -> None:
        self._inventory, self._impairer = inventory, impairer_on_hosts(impairer)
        self._has_read_inventory = False

    def check(self, blueprint: Blueprint, progress: Callable[[str], None]) -> None:
        blueprint.check_can_travel("hosts")
        # That takes Ansible a second, and all variants have the same nodes and links.
        if not self._has_read_inventory:
            check_inventory(blueprint.plan, self._inventory)
            self._has_read_inventory = True

    def describe(self, seed: int, command: list[str] | None = None) -> Environment:
        return describe_machine(RUNTIME, self._impairer, seed, command)

    def build(self, blueprint: Blueprint, context: BuildContext) -> Built:
        provisioning = _Provisioning(self._inventory, context)
        context.resources.push(provisioning.tear_down)
        assignment = provisioning.play(blueprint, self._impairer)
        agents = connect(provisioning.handovers, context.resources)
        return ProvisionedHosts(assignment, agents).build(blueprint, context)
