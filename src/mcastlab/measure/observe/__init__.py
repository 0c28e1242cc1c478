"""Reads the state of a live network: its counters, routes and paths."""
