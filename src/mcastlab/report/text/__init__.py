"""The sentences of a report, and its summary in the terminal."""
