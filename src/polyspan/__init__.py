"""Train a subspace of policies once, then adapt to a changed system in a few episodes."""

__version__ = "0.1.0"
