"""No flags and 300,000 steps, on ten environments that are not built in.

    python benchmarks/defaults.py run polyspan --seeds 0 1 2
    .peers/bin/python benchmarks/defaults.py run sb3 --seeds 0
    python benchmarks/defaults.py run random --seeds 0
    python benchmarks/defaults.py table

Each run adds a line to results/defaults.jsonl, and runs that are already there are skipped.
`forget LIBRARY` deletes a library's lines. It needs gym-electric-motor, MinAtar, popgym and
Gymnasium's `box2d` and `mujoco` extras.
"""

import argparse
import json
import re
import time
import warnings
from pathlib import Path
from statistics import fmean

import gymnasium as gym

RESULTS = Path(__file__).parent / "results" / "defaults.jsonl"
STEPS = 300_000
PAGE = Path(__file__).parents[1] / "docs" / "defaults.md"
HEADINGS = "### The five on which the defaults were chosen", "### The five that were held out"
LIBRARIES = {
    "polyspan": "polyspan",
    "sb3": "Stable-Baselines3",
    "random": "Random actions",
}

# Both lists were fixed before any run. The numbers are the episodes that score a policy.
TUNING = {
    "Reacher-v5": 100,
    "Cont-CC-PermExDc-v0": None,  # see `reward_per_step`
    "LunarLander-v3": 30,
    "Swimmer-v5": 5,
    "CliffWalking-v1": 1,  # which is deterministic
}
HELD_OUT = {
    "Pusher-v5": 50,
    "InvertedDoublePendulum-v5": 10,
    "FrozenLake8x8-v1": 200,
    "MinAtar/Breakout-v1": 50,
    "popgym-NoisyPositionOnlyCartPoleEasy-v0": 200,
}
EPISODES = TUNING | HELD_OUT
FIRST_SEED = 1_000_000  # of the scoring episodes
LONGEST_EPISODE = 1000  # where scoring cuts an episode of an environment with no time limit
MOTOR_STEPS = 5000


def register(name):
    if name.startswith("MinAtar") and name not in gym.registry:
        import minatar.gym

        minatar.gym.register_envs()
    elif name.startswith("popgym"):
        import popgym  # noqa: F401
    elif name.startswith("Cont-CC"):
        import gym_electric_motor  # noqa: F401


def train_polyspan(name, seed):
    import polyspan as ps

    return ps.train(name, steps=STEPS, seed=seed, progress=False).act


def train_sb3(name, seed):
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)  # faster, and the same run
    env, prepare = gym.make(name), lambda observation: observation
    if isinstance(env.observation_space, gym.spaces.Tuple):  # which Stable-Baselines3 refuses
        env = gym.wrappers.FlattenObservation(env)
        prepare = env.observation
    model = PPO("MlpPolicy", env, seed=seed, device="cpu").learn(STEPS)
    discrete = isinstance(env.action_space, gym.spaces.Discrete)

    def act(observation):
        action, _ = model.predict(prepare(observation), deterministic=True)
        return int(action) if discrete else action

    return act


def random_policy(name, seed):
    with gym.make(name) as env:
        space = env.action_space
    space.seed(seed)
    return lambda _: space.sample()


def episode_rewards(env, act, seed):
    observation, _ = env.reset(seed=seed)
    rewards, ended = [], False
    while not ended and len(rewards) < LONGEST_EPISODE:
        observation, reward, terminated, truncated, _ = env.step(act(observation))
        rewards.append(float(reward))
        ended = terminated or truncated
    return rewards


def reward_per_step(env, act):
    """The motor should run for ever. Its return would favour a policy that trips it at once."""
    episodes = []
    while sum(map(len, episodes)) < MOTOR_STEPS:
        episodes.append(episode_rewards(env, act, FIRST_SEED + len(episodes)))
    steps = sum(map(len, episodes))
    return {"score": sum(map(sum, episodes)) / steps, "length": steps / len(episodes)}


def score(name, act):
    with gym.make(name) as env:
        if EPISODES[name] is None:
            return reward_per_step(env, act)
        episodes = [episode_rewards(env, act, FIRST_SEED + i) for i in range(EPISODES[name])]
    return {"score": fmean(map(sum, episodes)), "length": fmean(map(len, episodes))}


def results():
    lines = RESULTS.read_text().splitlines() if RESULTS.exists() else []
    return [json.loads(line) for line in lines]


def run(library, names, seeds):
    train = {"sb3": train_sb3, "random": random_policy}.get(library, train_polyspan)
    for seed in seeds:
        for name in names:
            row = {"library": library, "env": name, "seed": seed}
            if any(row.items() <= done.items() for done in results()):
                continue
            register(name)
            began = time.process_time()
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                act = train(name, seed)
            row["cpu_seconds"] = round(time.process_time() - began, 1)
            ours = [each for each in caught if each.category.__name__ == "TrainingWarning"]
            row |= score(name, act) | {"warnings": [str(each.message) for each in ours]}
            with RESULTS.open("a") as file:
                print(json.dumps(row), file=file)
            print(row, flush=True)


def forget(library):
    kept = [json.dumps(row) + "\n" for row in results() if row["library"] != library]
    RESULTS.write_text("".join(kept))


def scores(library, name):
    return [row["score"] for row in results() if (row["library"], row["env"]) == (library, name)]


def number(value):
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def cell(values):
    """The mean, with the range over seeds."""
    if len(values) < 2:
        return number(values[0]) if values else "not run"
    return f"{number(fmean(values))} ({number(min(values))} to {number(max(values))})"


def summary(names):
    pairs = [(scores("polyspan", name), scores("sb3", name)) for name in names]
    wins = [fmean(ours) >= fmean(peer) for ours, peer in pairs if ours and peer]
    return f"At or above Stable-Baselines3 on {sum(wins)} of the {len(wins)} that both ran."


def table():
    """Rewrite the last part of the manual's page."""
    lines = []
    for heading, names in zip(HEADINGS, (TUNING, HELD_OUT), strict=True):
        lines += [heading, "", f"| Environment | Seeds | {' | '.join(LIBRARIES.values())} |"]
        lines.append("|" + " --- |" * (2 + len(LIBRARIES)))
        for name in names:
            cells = " | ".join(cell(scores(library, name)) for library in LIBRARIES)
            lines.append(f"| {name} | {len(scores('polyspan', name))} | {cells} |")
        lines += ["", summary(names), ""]
    text = re.sub(r"(?<=[ (])-(?=\d)", "−", "\n".join(lines))
    before, _, _ = PAGE.read_text(encoding="utf-8").partition(HEADINGS[0])
    PAGE.write_text(before + text, encoding="utf-8")
    print(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=("run", "forget", "table"))
    parser.add_argument("library", nargs="?", choices=LIBRARIES, default="polyspan")
    parser.add_argument("--envs", nargs="+", choices=EPISODES, default=list(EPISODES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    if arguments.command == "run":
        run(arguments.library, arguments.envs, arguments.seeds)
    elif arguments.command == "forget":
        forget(arguments.library)
    else:
        table()
