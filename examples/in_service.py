"""A pendulum whose mass changes twice in service, and a monitor that adapts to it.

python examples/in_service.py [POLICY]
"""

import itertools
import sys

import gymnasium as gym
import numpy as np

import polyspan as ps

MASSES = {60: 1.5, 150: 2.0}  # from these episodes on; the policy is trained with 1

rig, rng = gym.make("Pendulum-v1"), np.random.default_rng(0)


def run(policy):
    """One swing-up. As on a real rig, the pendulum starts near rest, hanging down."""
    rig.reset()
    angle = np.pi + rng.normal(0, 0.05)
    rig.unwrapped.state = np.array([angle, 0.0])
    observation, total = [np.cos(angle), np.sin(angle), 0.0], 0.0
    for _ in range(200):
        observation, reward, *_ = rig.step(policy.act(observation))
        total += reward
    return total


trained = ps.load(sys.argv[1]) if len(sys.argv) > 1 else ps.train("Pendulum-v1", progress=False)
monitor, log = ps.Monitor(trained, trials=10), []
for episode in range(220):
    rig.unwrapped.m = MASSES.get(episode, rig.unwrapped.m)
    value = run(monitor.policy)
    log.append(((rig.unwrapped.m, monitor.state), episode, value, run(trained)))
    monitor.tell(value)

print("episodes  mass  state      return  never adapted")
for (mass, state), rows in itertools.groupby(log, lambda row: row[0]):
    _, episodes, values, unadapted = zip(*rows, strict=True)
    span = f"{episodes[0]}-{episodes[-1]}"
    print(f"{span:<10}{mass:<6}{state:<10}{np.mean(values):>7.0f}{np.mean(unadapted):>15.0f}")
print("alarms after", monitor.alarms, "episodes")
