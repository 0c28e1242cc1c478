"""Variants, networks, traffic and repeats: their order, resuming, and spreading over machines."""
