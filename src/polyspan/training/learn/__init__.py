"""Learning from a rollout: the advantages, then the updates of the actor and the critic."""
