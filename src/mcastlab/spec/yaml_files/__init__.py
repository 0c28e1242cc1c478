"""Topologies and studies in YAML: the document, the keys that it may have, and what they declare."""
