"""A pendulum whose gravity changes twice in service, and a monitor that adapts to it.

python examples/in_service.py [POLICY]
"""

import itertools
import sys

import gymnasium as gym
import numpy as np

import polyspan as ps

GRAVITIES = {60: 14.0, 150: 18.0}  # from these episodes on; the policy is trained with 10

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
    rig.unwrapped.g = GRAVITIES.get(episode, rig.unwrapped.g)
    value = run(monitor.policy)
    log.append(((rig.unwrapped.g, monitor.state), episode, value, run(trained)))
    monitor.tell(value)

print("episodes  gravity  state      return  never adapted")
for (gravity, state), rows in itertools.groupby(log, lambda row: row[0]):
    _, episodes, values, unadapted = zip(*rows, strict=True)
    when = f"{episodes[0]}-{episodes[-1]}"
    means = f"{np.mean(values):>7.0f}{np.mean(unadapted):>15.0f}"
    print(f"{when:<10}{gravity:<9}{state:<10}{means}")
print("alarms after", monitor.alarms, "episodes")
