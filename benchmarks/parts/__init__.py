"""The parts of speed.py. Each prints one table."""
