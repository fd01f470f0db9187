"""The two collectors that feed the one learner."""
