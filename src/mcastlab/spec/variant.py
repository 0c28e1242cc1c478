"""A variant: one way to deliver the stream, which a run compares with the others."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from mcastlab.errors import InputError, Problems, choose
from mcastlab.spec.impairment import SETTINGS
from mcastlab.spec.modes import MODES, ROUTING_OPTIONS, TREE_OPTIONS, Mode

# It also names the variant's folders of logs and captures.
_NAME = re.compile(r"[^\W_]([\w .+-]{0,38}\w)?")
_FORM = "NAME:MODE[,OPTION=VALUE...], such as tcp:overlay,tunnel=tcp"
_ONLY_IN_MODE = {"router": "native", "rendezvous": "native"} | dict.fromkeys(
    (*TREE_OPTIONS, "command"), "overlay"
)
# Any other option of a variant is its forwarder's.
LAB_OPTIONS = ("forwarder", "group", *ROUTING_OPTIONS, *_ONLY_IN_MODE, *SETTINGS)
# A run stores one machine for all of its trials.
OF_THE_RUN = ("runtime", "kernel", "impairer", "seed", "capture", "per_hop", "out")
# All the keywords of `Lab` that are no option of a forwarder.
RESERVED_NAMES = (
    *(*LAB_OPTIONS, *OF_THE_RUN, "topology", "mode", "variant", "retries", "inventory"),
    *("tools", "backend", "progress", "announce"),
)


def check_name(name: object) -> str:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InputError(
            f"{name!r} cannot name a variant. Use up to 40 letters and digits, "
            "with spaces or _ . + - between them."
        )
    return name


def _split_settings(text: str) -> list[str]:
    """Splits at commas. A command keeps those that are in quotes, or that no NAME= follows."""
    settings: list[str] = []
    for piece in text.split(","):
        if settings and re.match(r"\s*command\s*=", last := settings[-1]):
            is_in_quotes = re.search("[\"']", re.sub(r"""\\.|"(\\.|[^"])*"|'[^']*'""", "", last))
            if is_in_quotes or not re.match(r"\s*\w+\s*=", piece):
                settings[-1] += f",{piece}"
                continue
        settings.append(piece)
    return [setting.strip() for setting in settings]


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
                flag = option.replace("_", "-")
                problems.add(f"{name}: {option} is the same for all variants. Use --{flag}.")
            elif _ONLY_IN_MODE.get(option, mode) != mode:
                problems.add(f"{name}: {option} is for {_ONLY_IN_MODE[option]} mode, not {mode}.")
        named = [key for key in ("router", "forwarder", "command") if options.get(key)]
        if len(named) > 1:
            problems.add(f"{name}: give a {named[0]} or a {named[1]}, not both.")
        problems.raise_if_any()
        return cls(mode, options, name)

    @classmethod
    def parse(cls, text: str) -> Self:
        head, *settings = _split_settings(text)
        name, colon, mode = (part.strip() for part in head.partition(":"))
        if not colon or any("=" not in setting for setting in settings):
            raise InputError(f"{text!r} does not have the form {_FORM}.")
        keywords: dict[str, object] = {"mode": mode}
        for setting in settings:
            option, _, value = (part.strip() for part in setting.partition("="))
            if option in keywords:
                raise InputError(f"{name}: {option} is given twice.")
            keywords[option] = value
        return cls.named(name, keywords)

    @property
    def forwarder_options(self) -> dict[str, Any]:
        """The options that have a value and are not the lab's own."""
        options = self.options.items()
        return {
            name: value for name, value in options if name not in LAB_OPTIONS and value is not None
        }

    @property
    def label(self) -> str:
        return self.name or self.mode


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
