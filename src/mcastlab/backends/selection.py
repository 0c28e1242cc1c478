"""Chooses the parts that this kernel can run. What was asked for by name is never replaced."""

from collections.abc import Sequence
from functools import cache

from mcastlab.backends.emulator.docker.images import IMAGE_PROGRAMS, PACKAGED_PROGRAMS
from mcastlab.errors import InputError, LabError, choose
from mcastlab.forwarders.base import Forwarder
from mcastlab.forwarders.choice import substitute_for, wanted_forwarder
from mcastlab.plan.model import Plan
from mcastlab.results import Substitute
from mcastlab.system import abilities, privileges, programs

KERNELS = ("auto", "host", "guest")
RUNTIMES = ("netns", "docker")
IMPAIRERS = ("auto", "netem", "userspace")
_WAYS_TO_A_GUEST = "Use a guest kernel (drop --kernel host; run a script with mcastlab guest)"


def kernel_lack(forwarder: Forwarder, plan: Plan) -> str | None:
    lack = next(filter(None, map(abilities.lack, forwarder.kernel_needs(plan))), None)
    return lack and f"{forwarder.name} needs {lack}"


def netem_lack() -> str | None:
    lack = abilities.lack("netem")
    return lack and f"tc needs {lack}"


def reason_for_guest(plans: Sequence[tuple[Plan, str | Forwarder]], impairer: str) -> str | None:
    """What this kernel lacks of the things that have no substitute."""
    lacks = []
    for plan, asked in plans:
        forwarder = wanted_forwarder(plan, asked)
        last_resort = substitute_for(forwarder, asked) or forwarder
        if isinstance(last_resort, Forwarder):
            lacks.append(kernel_lack(last_resort, plan))
    if impairer == "netem":
        lacks.append(netem_lack())
    return next(filter(None, lacks), None)


@cache
def _try(forwarder: str, argv: tuple[str, ...]) -> None:
    done = programs.run(argv)
    if done.returncode:
        raise LabError(f"{forwarder} cannot run this here: {done.stderr.strip()}.")


def try_programs(forwarder: Forwarder, plan: Plan) -> None:
    if forwarder.self_test:
        argv = tuple(forwarder.self_test(plan))
        programs.require(argv[:1], forwarder.packages)
        _try(forwarder.name, argv)


def substitute_notice(wanted: Forwarder, used: Forwarder, reason: str) -> Substitute:
    name = used.title or used.name
    message = f"{name} is the substitute for {wanted.name}: {reason} {used.caveat}"
    return Substitute(wanted=wanted.name, used=name, message=message.strip())


def choose_forwarder(
    plan: Plan, asked: str | Forwarder, runtime: str = "netns"
) -> tuple[Forwarder, Substitute | None]:
    forwarder = wanted_forwarder(plan, asked)
    is_in_images = runtime == "docker" and not any(
        plan.nodes[name].container for name in plan.named("router")
    )
    if is_in_images and isinstance(asked, str) and set(forwarder.programs) - IMAGE_PROGRAMS:
        raise InputError(f"the lab's images do not hold {forwarder.name}. Use --runtime netns.")
    # An overlay's peers have an image without FRR.
    needed = [
        program
        for program in forwarder.programs
        if not (is_in_images and program in PACKAGED_PROGRAMS and plan.mode != "overlay")
    ]
    if substitute := substitute_for(forwarder, asked):
        if reason := kernel_lack(forwarder, plan) or programs.missing(needed, forwarder.packages):
            used, _ = choose_forwarder(plan, substitute)
            return used, substitute_notice(forwarder, used, f"{reason}.")
        return forwarder, None
    programs.require(needed, forwarder.packages)
    if needed:
        try_programs(forwarder, plan)
    if lack := kernel_lack(forwarder, plan):
        other = ", or --router auto" if plan.mode == "native" and plan.routing != "ospf" else ""
        raise LabError(f"{lack}. {_WAYS_TO_A_GUEST}{other}.")
    return forwarder, None


def substitute_for_root() -> Substitute | None:
    if privileges.has_root():
        return None
    sizes = {name: privileges.setting(f"net.core.{name}") for name in ("rmem_max", "wmem_max")}
    limits = " and ".join(
        f"net.core.{name}" + (f" ({int(size):,} bytes)" if size else "")
        for name, size in sizes.items()
    )
    message = (
        f"A user namespace is the substitute for root: {limits} limit socket buffers, "
        "and forwarding in the kernel gets no second CPU."
    )
    return Substitute(wanted="root", used="user namespace", message=message)


def choose_impairer(impairer: str) -> tuple[str, Substitute | None]:
    choose("impairer", impairer, IMPAIRERS)
    if impairer == "userspace":
        return impairer, None
    if (lack := netem_lack()) is None:
        return "netem", None
    if impairer == "netem":
        raise LabError(f"{lack}. {_WAYS_TO_A_GUEST}, or --impairer userspace.")
    message = f"mcastwire, in user space, is the substitute for netem: {lack}."
    return "userspace", Substitute(wanted="netem", used="userspace", message=message)
