"""SAC's learner: rollouts go into a replay buffer, from which two critics and the actor learn."""
