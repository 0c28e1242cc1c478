"""This machine: its abilities, its programs and its system calls."""
