"""Recorded episodes: making them, storing them, and reading the logs that people have."""
