"""mcastlab completion"""

import argparse

from argcomplete.finders import CompletionFinder
from argcomplete.shell_integration import shellcode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))
    parser.epilog = 'In ~/.bashrc: eval "$(mcastlab completion bash)"'


def execute(arguments: argparse.Namespace) -> int:
    print(shellcode(["mcastlab"], shell=arguments.shell))
    return 0


def complete(parser: argparse.ArgumentParser) -> None:
    """Answers the shell, and exits."""
    CompletionFinder()(parser, always_complete_options=False)
