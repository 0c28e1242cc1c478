"""Namespaces for a caller without root, by way of a helper process in a user namespace."""
