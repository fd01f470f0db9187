"""A pendulum whose mass changes twice in service, and a monitor that adapts to it.

python examples/in_service.py [POLICY]
"""

import itertools
import sys

import gymnasium as gym
import numpy as np

import polyspan as ps

MASSES = {15: 2.0, 35: 1.0}  # from these episodes on; the policy is trained with 1

rig, rng = gym.make("Pendulum-v1"), np.random.default_rng(0)


def run(policy):
    """The log of one swing-up. As on a real rig, the pendulum starts near rest, hanging down."""
    rig.reset()
    angle = np.pi + rng.normal(0, 0.05)
    rig.unwrapped.state = np.array([angle, 0.0])
    controller = policy.start()
    observations, actions, rewards = [np.array([np.cos(angle), np.sin(angle), 0.0])], [], []
    for _ in range(200):
        actions.append(controller.act(observations[-1]))
        observation, reward, *_ = rig.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
    return ps.Recording(observations, actions, rewards)


trained = ps.load(sys.argv[1]) if len(sys.argv) > 1 else ps.train("Pendulum-v1", progress=False)
simulator = ps.task("Pendulum-v1", mass=(0.5, 3), length=(0.5, 2))
monitor, table = ps.Monitor(trained, simulator=simulator, trials=5, progress=False), []
for episode in range(55):
    rig.unwrapped.m = MASSES.get(episode, rig.unwrapped.m)
    log = run(monitor.policy)
    table.append(((rig.unwrapped.m, monitor.state), episode, log.total, run(trained).total))
    monitor.tell(recording=log)

print("episodes  mass  state      return  never adapted")
for (mass, state), rows in itertools.groupby(table, lambda row: row[0]):
    _, episodes, values, unadapted = zip(*rows, strict=True)
    when = f"{episodes[0]}-{episodes[-1]}"
    means = f"{np.mean(values):>7.0f}{np.mean(unadapted):>15.0f}"
    print(f"{when:<10}{mass:<6}{state:<10}{means}")
print("alarms after", monitor.alarms, "episodes")
