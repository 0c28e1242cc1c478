"""Brings a network up, keeps it converged, and plays events on it."""
