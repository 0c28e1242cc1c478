"""Asks an FRR daemon over its own socket. vtysh takes a hundred times longer to start.

Ansible also takes this file to hosts, so it suits Python 3.8.
"""

from __future__ import annotations

import socket

_ANSWER_S = 60.0
# Three zeros and the command's status.
_ENDING_BYTES = 4


def ask_vty(path: str, commands: list[str]) -> list[str] | None:
    """Returns each command's output, or `None` if no daemon answers."""
    answers = []
    try:
        with socket.socket(socket.AF_UNIX) as stream:
            stream.settimeout(_ANSWER_S)
            stream.connect(path)
            for command in ("enable", *commands):
                stream.sendall(command.encode() + b"\0")
                answer = b""
                while answer[-_ENDING_BYTES:-1] != b"\0\0\0":
                    more = stream.recv(1 << 16)
                    if not more:
                        return None
                    answer += more
                answers.append(answer[:-_ENDING_BYTES].decode(errors="replace"))
    except OSError:
        return None
    return answers[1:]
