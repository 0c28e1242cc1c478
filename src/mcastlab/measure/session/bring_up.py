"""Takes a blueprint to a converged network, with all that measures on it."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

from mcastlab.backends.capture import capturing
from mcastlab.backends.impairers.links import Links
from mcastlab.backends.network import Backend, Blueprint, BuildContext
from mcastlab.measure.observe.flow_observer import FlowObserver
from mcastlab.measure.observe.observer import Observer
from mcastlab.measure.rfc3918.suite import Suite
from mcastlab.measure.session.context import LabContext
from mcastlab.measure.session.runner import Runner
from mcastlab.measure.stream.commands import Flow
from mcastlab.plan import linux
from mcastlab.results.recorder import Recorder
from mcastlab.spec.variant import Variant


class LiveNetwork:
    """A converged network with its runners. It lasts until `resources` is closed."""

    def __init__(
        self,
        backend: Backend,
        blueprint: Blueprint,
        resources: ExitStack,
        *,
        variant: Variant,
        main_flow: Flow,
        recorder: Recorder,
        progress: Callable[[str], None],
        announce: Callable[[str], None],
        capture: bool,
        per_hop: bool,
        retries: int,
    ) -> None:
        plan = blueprint.plan
        told = {note for known in recorder.results.plans.values() for note in known.notes}
        for note in (note for note in plan.notes if note not in told):
            announce(f"{plan.topology}: {note}")
        for kind, settings in linux.settings_by_kind(plan).items():
            recorder.results.environment.lab_settings.setdefault(kind, {}).update(settings)
        plan_name = recorder.add_plan(plan, variant.name)
        build_context = BuildContext(
            recorder.results,
            recorder.folder.path if recorder.folder else None,
            partial(recorder.open_log, plan_name),
            progress,
            announce,
            resources,
        )
        built = backend.build(blueprint, build_context)
        self.network, self.links = built.network, Links(built.network, built.impairer)
        resources.callback(self.links.rerouter.close)
        flow_observer = resources.enter_context(closing(FlowObserver(self.network)))
        self.context = LabContext(
            network=self.network,
            links=self.links,
            flow_observer=flow_observer,
            variant=variant.label,
            recorder=recorder,
            plan_name=plan_name,
            progress=progress,
            announce=announce,
            is_capturing=capture,
            retries=retries,
            per_hop=per_hop,
        )
        self._impairer_substitute = built.impairer_substitute
        self.context.announce_once(built.forwarder_substitute)
        self.runner = Runner(self.context)
        resources.callback(self.runner.close)
        if capture and recorder.folder:
            resources.enter_context(capturing(self.network, recorder.folder, plan_name))
        if any(plan.impairments().values()) or any(event.fields for event in plan.events):
            self.announce_impairer()
        if plan.tunnels.resends_for_s and not plan.has_measured_tree:
            # Relays time their requests by the least round trip that they have seen for a while.
            self.links.apply_planned_delays()
        flow_observer.start()
        self.runner.converge()
        self.suite = Suite(self.runner, main_flow)
        self.observer = Observer(self.context, self.runner.timeout_scale)
        resources.callback(self.observer.close)

    def announce_impairer(self) -> None:
        """Announces a substitute for netem, which matters only once a link is impaired."""
        self.context.announce_once(self._impairer_substitute)
