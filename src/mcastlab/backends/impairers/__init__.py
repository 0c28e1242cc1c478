"""Applies impairments to live links: with tc-netem, or with mcastwire in user space."""
