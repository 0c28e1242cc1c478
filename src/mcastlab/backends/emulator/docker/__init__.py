"""Docker: the lab's images, and the containers that stand for nodes."""
