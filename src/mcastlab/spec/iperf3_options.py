"""iperf3's flags: which the lab passes on, and why it refuses the others."""

import getopt
from collections.abc import Sequence

from mcastlab.errors import InputError

# Each flag's long name, with "=" if it takes a value, and its letter.
_PASSED = {
    "interval=": "i",
    "format=": "f",
    "verbose": "V",
    "json": "J",
    "title=": "T",
    "pidfile=": "I",
    "file=": "F",
    "affinity=": "A",
    "bind=": "B",
    "xbind=": "X",
    "udp": "u",
    "bitrate=": "b",
    "time=": "t",
    "bytes=": "n",
    "blockcount=": "k",
    "length=": "l",
    "parallel=": "P",
    "reverse": "R",
    "window=": "w",
    "congestion=": "C",
    "set-mss=": "M",
    "no-delay": "N",
    "version4": "4",
    "version6": "6",
    "tos=": "S",
    "flowlabel=": "L",
    "zerocopy": "Z",
    "omit=": "O",
    "mptcp": "m",
    **dict.fromkeys(
        ("bandwidth=", "linux-congestion=", "bind-dev=", "cport=", "dscp=", "extra-data="), ""
    ),
    **dict.fromkeys(("fq-rate=", "nstreams=", "pacing-timer=", "connect-timeout="), ""),
    **dict.fromkeys(("rcv-timeout=", "snd-timeout=", "bidir", "dont-fragment", "sctp"), ""),
    **dict.fromkeys(("forceflush", "get-server-output", "repeating-payload"), ""),
    **dict.fromkeys(
        ("no-fq-socket-pacing", "skip-rx-copy", "timestamps", "udp-counters-64bit"), ""
    ),
}
_LAB_DECIDES = "the lab starts both ends, and chooses their addresses and their port"
_HIDES_RESULT = "the lab reads iperf3's result from its output"
_REFUSED = {
    "client=": ("c", _LAB_DECIDES),
    "server": ("s", _LAB_DECIDES),
    "port=": ("p", _LAB_DECIDES),
    "daemon": ("D", _LAB_DECIDES),
    "one-off": ("1", _LAB_DECIDES),
    "logfile=": ("", _HIDES_RESULT),
    "json-stream": ("", _HIDES_RESULT),
    "debug": ("d", _HIDES_RESULT),
    "help": ("h", "that runs no test"),
    "version": ("v", "that runs no test"),
}
_LETTERS = _PASSED | {name: letter for name, (letter, _) in _REFUSED.items()}
_NAMES = {f"--{name.rstrip('=')}": name for name in _LETTERS}
_NAMES |= {f"-{letter}": name for name, letter in _LETTERS.items() if letter}


def parse(options: Sequence[str]) -> dict[str, str]:
    """Returns each flag's value by its long name, however the flag was spelt or shortened."""
    letters = "".join(
        letter + (":" if name.endswith("=") else "") for name, letter in _LETTERS.items() if letter
    )
    try:
        flags, rest = getopt.gnu_getopt(list(options), letters, list(_LETTERS))
    except getopt.GetoptError as error:
        raise InputError(
            f"{error}. The lab takes only those of iperf3's flags whose effect it knows."
        ) from error
    if rest:
        raise InputError(f"{rest[0]!r} is neither a flag nor a flag's value.")
    for flag, _ in flags:
        if _NAMES[flag] in _REFUSED:
            raise InputError(f"{flag} cannot be given: {_REFUSED[_NAMES[flag]][1]}.")
    return {_NAMES[flag].rstrip("="): value for flag, value in flags}


def arguments(flags: dict[str, str]) -> list[str]:
    """Returns the arguments for parsed flags, less --timestamps, which would spoil the JSON."""
    return [
        f"--{name}={value}" if f"{name}=" in _PASSED else f"--{name}"
        for name, value in flags.items()
        if name != "timestamps"
    ]


def check_measurable(flags: dict[str, str]) -> None:
    """Refuses the flags that suit background traffic, but leave a trial no true figure."""
    if "bidir" in flags:
        raise InputError(
            "a trial has one direction, and --bidir has two. Run two tests, one with --reverse, "
            "or put one direction in the background."
        )
    if "udp" in flags and "omit" in flags:
        raise InputError("over UDP the lab counts every packet, so it cannot --omit the first.")
