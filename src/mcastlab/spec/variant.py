"""A variant: one way to deliver the stream, which a run compares with the others."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from mcastlab.errors import InputError, Problems, choose, suggestion
from mcastlab.spec import units
from mcastlab.spec.impairment import SETTINGS
from mcastlab.spec.modes import MODES, OVERLAY_OPTIONS, ROUTING_OPTIONS, TREES_WITH_FANOUT, Mode

# It also names the variant's folders of logs and captures.
_NAME = re.compile(r"[^\W_]([\w .+-]{0,38}\w)?")
_FORM = "NAME:MODE[,OPTION=VALUE...], such as tcp:overlay,tunnel=tcp"
_ONLY_IN_MODE = {"router": "native", "rendezvous": "native"} | dict.fromkeys(
    OVERLAY_OPTIONS, "overlay"
)
OPTIONS = ("forwarder", "group", *ROUTING_OPTIONS, *_ONLY_IN_MODE, *SETTINGS)
# A run stores one machine for all of its trials.
OF_THE_RUN = ("runtime", "kernel", "impairer", "seed", "capture", "out")
_SWITCHES = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


def check_name(name: object) -> str:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InputError(
            f"{name!r} cannot name a variant. Use up to 40 letters and digits, "
            "with spaces or _ . + - between them."
        )
    return name


def _typed(option: str, text: str) -> object:
    """An option's value on the command line, as `Lab` takes it."""
    if option in ("packing", "auth"):
        return _SWITCHES[choose(option, text.lower(), _SWITCHES)]
    if option == "fanout":
        try:
            return units.whole_number(text)
        except ValueError:
            raise InputError(f"fanout must be a whole number, not {text!r}.") from None
    return text


@dataclass(frozen=True)
class Variant:
    mode: Mode
    # Keywords of `Lab`.
    options: Mapping[str, Any] = field(default_factory=dict)
    # Without one, the results make one from the mode.
    name: str | None = None

    @classmethod
    def named(cls, name: object, keywords: object) -> Self:
        """One that a user declared. `keywords` hold the mode and the options."""
        name, problems = check_name(name), Problems()
        if not (isinstance(keywords, Mapping) and "mode" in keywords):
            raise InputError(
                f'{name} must be a dictionary with a mode, as {{"mode": "native"}} is.'
            )
        options = dict(keywords)
        mode = choose(f"the mode of {name}", options.pop("mode"), MODES)
        for option in options:
            if option in OF_THE_RUN:
                problems.add(f"{name}: {option} is the same for all variants. Use --{option}.")
            elif option not in OPTIONS:
                problems.add(f"{name}: {option!r} is no option.{suggestion(option, OPTIONS)}")
            elif _ONLY_IN_MODE.get(option, mode) != mode:
                problems.add(f"{name}: {option} is for {_ONLY_IN_MODE[option]} mode, not {mode}.")
        if {"router", "forwarder"} <= options.keys():
            problems.add(f"{name}: give a router or a forwarder, not both.")
        problems.raise_if_any()
        return cls(mode, options, name)

    @classmethod
    def parse(cls, text: str) -> Self:
        head, *settings = (part.strip() for part in text.split(","))
        name, colon, mode = (part.strip() for part in head.partition(":"))
        if not colon or any("=" not in setting for setting in settings):
            raise InputError(f"{text!r} does not have the form {_FORM}.")
        keywords: dict[str, object] = {"mode": mode}
        for setting in settings:
            option, _, value = (part.strip() for part in setting.partition("="))
            if option in keywords:
                raise InputError(f"{name}: {option} is given twice.")
            keywords[option] = _typed(option, value)
        return cls.named(name, keywords)

    def with_defaults(self, common: Mapping[str, Any]) -> Self:
        """Adds the options that a run sets for all of its variants. Its own win."""
        options = {**common, **self.options}
        tree = self.options.get("tree")
        if isinstance(tree, str) and tree not in TREES_WITH_FANOUT and "fanout" not in self.options:
            options.pop("fanout", None)
        if self.options.get("routing") == "ospf" or "frr" in self.options.values():
            # A protocol is then held against the static routes that the run's flags describe.
            for name in {"routing", "reroute"} - self.options.keys():
                options.pop(name, None)
        return replace(self, options=options)

    @property
    def label(self) -> str:
        return self.name or self.mode

    def lab_keywords(self) -> dict[str, Any]:
        return {**self.options, "mode": self.mode, "variant": self.name}


def check_distinct(variants: Iterable[Variant]) -> None:
    seen = set()
    for variant in variants:
        # Some file systems would give both the same folder.
        if (name := variant.label.casefold()) in seen:
            raise InputError(f"two variants are named {variant.label}.")
        seen.add(name)


def parse_variants(texts: Iterable[str]) -> list[Variant]:
    """Reads each use of --variant, and raises with all that is wrong."""
    problems, variants = Problems(), []
    for text in texts:
        with problems.catching("--variant"):
            variants.append(Variant.parse(text))
    with problems.catching("--variant"):
        check_distinct(variants)
    problems.raise_if_any()
    return variants
