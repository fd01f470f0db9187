"""REINFORCE as textbooks give it, on CartPole. docs/algorithms/reinforce.md derives the update."""

import sys

import polyspan as ps

out = sys.argv[1] if len(sys.argv) > 1 else "runs/textbook"
policy = ps.train("CartPole-v1", preset="textbook", out=out)

returns = policy.history.returns
print(f"first 100 episodes: {returns[:100].mean():.0f}, last 100: {returns[-100:].mean():.0f}")
print(f"the curve is in {out}/returns.png")
