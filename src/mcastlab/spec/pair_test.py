"""A test between a client and servers, as a user asks for it."""

import argparse
import shlex
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from mcastlab.errors import InputError, choose
from mcastlab.spec import iperf3_options, units
from mcastlab.system import programs

KINDS = ("tcp", "udp", "rtt", "stream", "http", "iperf3")
_WITH_ONE_SERVER = ("rtt", "http", "iperf3")
MAX_PAGE_BYTES = 1 << 30


@dataclass(frozen=True)
class Page:
    """What `http` asks for: a page of the lab's own server, or with a port, one of the user's."""

    size: int
    port: int | None
    path: str


@dataclass(frozen=True)
class PairTest:
    kind: str
    client: str
    servers: tuple[str, ...]
    # As mcastperf's command of that kind, or iperf3, takes them.
    options: tuple[str, ...]

    @classmethod
    def of(cls, kind: str, client: object, servers: object, keywords: Mapping[str, object]) -> Self:
        """A keyword such as no_verify=True stands for the flag of that name."""
        options = []
        for name, value in keywords.items():
            flag = f"--{name.replace('_', '-')}"
            values = value if isinstance(value, list | tuple) else [value]
            options += [
                flag if value is True else f"{flag}={units.plain(value)}"
                for value in values
                if value is not None and value is not False
            ]
        several = (
            servers if isinstance(servers, Iterable) and not isinstance(servers, str) else [servers]
        )
        return cls(kind, str(client), tuple(map(str, several)), tuple(options))

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            kind, client, servers, *options = shlex.split(text)
        except ValueError:
            raise InputError(
                f'{text!r} is not KIND CLIENT SERVER [OPTIONS], such as "tcp tx rx1".'
            ) from None
        return cls(kind, client, tuple(servers.split(",")), tuple(options))

    def __str__(self) -> str:
        return shlex.join([self.kind, self.client, ",".join(self.servers), *self.options])

    def has(self, flag: str) -> bool:
        return any(option.partition("=")[0] == flag for option in self.options)

    def tools(self) -> dict[str, frozenset[str]]:
        """The programs that it needs at each end, beyond the lab's own."""
        needed = []
        if self.kind == "iperf3":
            # nftables counts the datagrams that iperf3 itself would miss.
            needed = (
                ["iperf3", "nft"] if "udp" in iperf3_options.parse(self.options) else ["iperf3"]
            )
        return dict.fromkeys((self.client, *self.servers), frozenset(needed))

    def page(self) -> tuple[Page, list[str]]:
        """The lab's own options for `http`, and the rest."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        parser.add_argument("--size", type=units.whole_number, default=10_000)
        parser.add_argument("--port", type=units.whole_number)
        parser.add_argument("--path", default="/")
        try:
            ours, rest = parser.parse_known_args(self.options)
        except argparse.ArgumentError as error:
            raise InputError(f"{error}.") from error
        if not 0 <= ours.size <= MAX_PAGE_BYTES:
            raise InputError(f"--size must be from 0 to {MAX_PAGE_BYTES:,} bytes.")
        return Page(ours.size, ours.port, "/" + ours.path.removeprefix("/")), rest

    def check(self, *, is_measured: bool = True) -> None:
        """Raises if the test could not run on any network."""
        choose("the kind of test", self.kind, KINDS)
        if not self.servers or (self.kind in _WITH_ONE_SERVER and len(self.servers) > 1):
            raise InputError(f"{self.kind} takes one server, not {len(self.servers)}.")
        if self.kind != "http" and self.has("--port"):
            raise InputError("the lab chooses the port.")
        if self.kind != "iperf3":
            self._check_options()
        elif (flags := iperf3_options.parse(self.options)) and is_measured:
            iperf3_options.check_measurable(flags)

    def _check_options(self) -> None:
        programs.require(["mcastperf"])
        options = self.page()[1] if self.kind == "http" else self.options
        argv = ["mcastperf", self.kind, "host", *options, "--check"]
        done = subprocess.run(argv, capture_output=True, text=True, env=programs.environment())
        if done.returncode or done.stdout:
            reason = " ".join(done.stderr.partition("\n\n")[0].removeprefix("error: ").split())
            raise InputError(f"{reason or 'that runs no test'}. See mcastperf {self.kind} --help.")
