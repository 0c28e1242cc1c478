"""Sends a multicast stream with mcastperf, and collects what its receivers report."""
