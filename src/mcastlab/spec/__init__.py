"""What a user declares: topologies, impairments, events, traffic, variants and thresholds."""
