"""Tests between a client and servers: TCP, UDP, requests and iperf3."""
