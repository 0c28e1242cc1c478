"""Builds a plan with Mininet, inside namespaces that die with the caller."""
