"""Collect, estimate, update: one learner for every algorithm, method and environment."""
