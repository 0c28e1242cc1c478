"""The way to a lab that stays up: its socket, and what its clients say there."""
