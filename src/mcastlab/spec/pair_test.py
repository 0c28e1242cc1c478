"""A test between a client and servers, as a user asks for it."""

import argparse
import shlex
from collections.abc import Mapping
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
    # The flags for mcastperf's command of that kind, or for iperf3.
    options: tuple[str, ...]

    @classmethod
    def of(cls, kind: str, client: object, servers: object, keywords: Mapping[str, object]) -> Self:
        """Makes a test from Python's keywords: no_verify=True stands for --no-verify."""
        options = []
        for name, value in keywords.items():
            flag = f"--{name.replace('_', '-')}"
            values = value if isinstance(value, list | tuple) else [value]
            options += [
                flag if value is True else f"{flag}={units.plain(value)}"
                for value in values
                if value is not None and value is not False
            ]
        return cls(kind, str(client), tuple(map(str, units.as_list(servers))), tuple(options))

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
        """Returns the programs that each end needs, beyond the lab's own."""
        needed = ["iperf3"] if self.kind == "iperf3" else []
        if needed and "udp" in iperf3_options.parse(self.options):
            # nftables counts the datagrams that iperf3 itself would miss.
            needed.append("nft")
        return dict.fromkeys((self.client, *self.servers), frozenset(needed))

    def page(self) -> tuple[Page, list[str]]:
        """Returns the page that an `http` test asks for, and the options left for mcastperf."""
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
        done = programs.run(argv)
        if done.returncode or done.stdout:
            reason = " ".join(done.stderr.partition("\n\n")[0].removeprefix("error: ").split())
            raise InputError(f"{reason or 'that runs no test'}. See mcastperf {self.kind} --help.")
