"""Turns what was measured into a trial: its expectation, cost, outages and validity."""
