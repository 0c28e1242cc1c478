"""Names the hop at which packets stopped, and the cause, from counters along their path."""
