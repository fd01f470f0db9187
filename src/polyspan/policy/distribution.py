"""The policy's distribution over actions: a Gaussian for each amount, a softmax for each choice.

The actor's outputs hold, row by row, the means, the logits and the log standard deviations.
"""

import math
from dataclasses import dataclass

import numpy as np

from polyspan.arrays import Array, Namespace

LOG_SQRT_TAU = 0.5 * math.log(math.tau)


@dataclass(frozen=True)
class Distribution:
    bounded: tuple[bool, ...]  # for each amount: does [-1, 1] cover all that it can be?
    discrete_sizes: tuple[int, ...]  # for each choice: how many options it has

    @property
    def num_continuous(self) -> int:
        return len(self.bounded)

    @property
    def size(self) -> int:
        """How many means and logits there are. Every choice is padded to the widest."""
        return self.num_continuous + len(self.discrete_sizes) * max(self.discrete_sizes, default=0)

    def noise(self, rng: np.random.Generator, steps: int, samples: int) -> Array:
        """All the randomness of `steps` calls of `sample`: normal and Gumbel draws."""
        normal = rng.standard_normal((steps, self.num_continuous, samples), np.float32)
        waits = rng.standard_exponential(
            (steps, self.size - self.num_continuous, samples), np.float32
        )
        return np.concatenate([normal, -np.log(waits + np.float32(1e-30))], axis=1)

    def sample(self, xp: Namespace, outputs: Array, noise: Array | None = None) -> Array:
        """Continuous actions, then the discrete ones' indices. With no noise, the likeliest."""
        continuous = self.means(outputs)
        if noise is not None and self.num_continuous:
            continuous = continuous + xp.exp(self._log_stds(outputs)) * noise[: self.num_continuous]
        if not self.discrete_sizes:
            return continuous
        logits = self._logits(outputs if noise is None else outputs[: self.size] + noise)
        chosen = logits.argmax(axis=1).astype(outputs.dtype)
        return xp.concatenate([continuous, chosen]) if self.num_continuous else chosen

    def log_probability(self, xp: Namespace, outputs: Array, samples: Array) -> Array:
        log_stds = self._log_stds(outputs)
        distances = (samples[: self.num_continuous] - self.means(outputs)) * xp.exp(-log_stds)
        total = (-0.5 * distances**2 - log_stds - LOG_SQRT_TAU).sum(axis=0)
        if self.discrete_sizes:
            chosen = self._one_hot(samples)
            total += xp.where(chosen, self._log_softmax(xp, outputs), 0).sum(axis=(0, 1))
        return total

    def entropy(self, xp: Namespace, outputs: Array) -> Array:
        total = (self._log_stds(outputs) + LOG_SQRT_TAU + 0.5).sum(axis=0)
        if self.discrete_sizes:
            log_p = self._log_softmax(xp, outputs)
            total -= (xp.exp(log_p) * log_p).sum(axis=(0, 1))
        return total

    def kl(self, xp: Namespace, old: Array, new: Array) -> Array:
        """KL(old ‖ new), exactly."""
        widening = self._log_stds(new) - self._log_stds(old)
        shift = (self.means(new) - self.means(old)) * xp.exp(-self._log_stds(new))
        total = (widening + 0.5 * (xp.exp(-2 * widening) + shift**2 - 1)).sum(axis=0)
        if self.discrete_sizes:
            log_p, log_q = self._log_softmax(xp, old), self._log_softmax(xp, new)
            total += (xp.exp(log_p) * (log_p - log_q)).sum(axis=(0, 1))
        return total

    def overshoot(self, xp: Namespace, outputs: Array, share: float = 1) -> Array:
        """The squared distance by which the means lie outside a `share` of the action bounds."""
        outside = xp.maximum(xp.abs(self.means(outputs)) - share, 0)
        return (outside**2 * np.array(self.bounded, np.float32)[:, None]).sum(axis=0)

    def expected(self, xp: Namespace, outputs: Array) -> Array:
        """The means, then each option's probability: an action that gradients pass through."""
        if not self.discrete_sizes:
            return self.means(outputs)
        chances = xp.exp(self._log_softmax(xp, outputs)).reshape(-1, outputs.shape[1])
        return xp.concatenate([self.means(outputs), chances])

    def surprise(self, outputs: Array, samples: Array) -> Array:
        """How the samples differ from `expected`, with each choice one-hot."""
        chosen = self._one_hot(samples).reshape(-1, samples.shape[1])
        return np.concatenate([samples[: self.num_continuous], chosen]) - self.expected(np, outputs)

    def as_inputs(self, xp: Namespace, samples: Array) -> Array:
        """Actions as a network reads them: clipped to their bounds, or one-hot if discrete."""
        limit = np.where(self.bounded, 1, np.inf).astype(np.float32)[:, None]
        continuous = xp.minimum(xp.maximum(samples[: self.num_continuous], -limit), limit)
        if not self.discrete_sizes:
            return continuous
        return xp.concatenate([continuous, self._one_hot(samples).reshape(-1, samples.shape[1])])

    def means(self, outputs: Array) -> Array:
        return outputs[: self.num_continuous]

    def _one_hot(self, samples: Array) -> Array:
        options = np.arange(max(self.discrete_sizes, default=0))
        return samples[self.num_continuous :, None] == options[None, :, None]

    def _log_stds(self, outputs: Array) -> Array:
        return outputs[self.size :]

    def _logits(self, outputs: Array) -> Array:
        shape = (len(self.discrete_sizes), max(self.discrete_sizes), outputs.shape[1])
        logits = outputs[self.num_continuous : self.size].reshape(shape)
        if min(self.discrete_sizes) == shape[1]:
            return logits
        padding = np.arange(shape[1]) >= np.array(self.discrete_sizes)[:, None]
        return logits - np.float32(1e9) * padding[:, :, None]

    def _log_softmax(self, xp: Namespace, outputs: Array) -> Array:
        logits = self._logits(outputs)
        logits = logits - logits.max(axis=1, keepdims=True)
        return logits - xp.log(xp.exp(logits).sum(axis=1, keepdims=True))
