"""Adapting with a simulator: fit it to the trials, train in it, and check the result."""
