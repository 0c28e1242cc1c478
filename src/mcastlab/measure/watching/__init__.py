"""Measures the multicast of users' own programs, by watching the end hosts' ports."""
