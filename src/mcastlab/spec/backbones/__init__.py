"""Published networks: their files, their geography, and the topologies that are made of them."""
