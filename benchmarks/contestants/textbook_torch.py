"""The textbook REINFORCE recipe in plain PyTorch, with one backward pass a step."""

from order import work  # isort: skip

import json

import gymnasium
import torch

seed = work["seed"]
torch.manual_seed(seed)
torch.set_num_threads(1)  # its products are too small for more
network = torch.nn.Sequential(
    torch.nn.Linear(4, 128), torch.nn.ReLU(), torch.nn.Linear(128, 2), torch.nn.Softmax(dim=0)
)
optimiser = torch.optim.Adam(network.parameters(), lr=1e-3)
env = gymnasium.make("CartPole-v1")
env.reset(seed=seed)

returns = []
for _ in range(1000):
    observation, _ = env.reset()
    taken, over = [], False
    while not over:
        chances = network(torch.from_numpy(observation))
        action = torch.multinomial(chances, 1).item()
        observation, reward, terminated, truncated, _ = env.step(action)
        taken.append((chances[action], reward))
        over = terminated or truncated
    optimiser.zero_grad()
    to_go = 0.0
    for chance, reward in reversed(taken):
        to_go = reward + 0.98 * to_go
        (-to_go * chance.log()).backward()
    optimiser.step()
    returns.append(len(taken))
print(json.dumps(returns))
