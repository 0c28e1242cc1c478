"""Pictures of a network, as planned and as measured."""
