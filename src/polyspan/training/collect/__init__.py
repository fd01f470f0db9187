"""Collecting a rollout: in one compiled program, or by stepping environments on the host."""
