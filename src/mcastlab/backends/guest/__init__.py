"""Runs a command in a distribution kernel under QEMU, over the host's own files."""
