"""Holds trials against thresholds, for every command and for the assertions alike."""
