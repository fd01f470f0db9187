"""Fitting a simulator's parameters to recorded episodes."""
