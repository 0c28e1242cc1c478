"""The benchmarks of RFC 3918 and RFC 2544, on a live network."""
