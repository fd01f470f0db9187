"""The distribution over actions: a Gaussian for each continuous one, a softmax for each discrete.

The actor's outputs hold, row by row, the means, the logits and the log standard deviations.
A *squashed* distribution passes the samples of its bounded actions through tanh, as SAC does.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polyspan.arrays import Array, Namespace

LOG_SQRT_TAU = 0.5 * math.log(math.tau)
SQUASHED_LOG_STD = (-10.0, 2.0)  # the limits of a log σ that depends on the observation
EXCLUDED = np.float32(-1e9)  # added to the logit of an option that must not be chosen


@dataclass(frozen=True)
class Distribution:
    bounded: tuple[bool, ...]  # for each continuous action: does [-1, 1] cover all that it can be?
    discrete_sizes: tuple[int, ...]  # for each discrete action: how many options it has
    squashed: bool = False  # the last layer then gives the log standard deviations too

    @property
    def num_continuous(self) -> int:
        return len(self.bounded)

    @property
    def size(self) -> int:
        """How many means and logits there are. Every discrete action is padded to the widest."""
        return self.num_continuous + len(self.discrete_sizes) * max(self.discrete_sizes, default=0)

    @property
    def last_layer_size(self) -> int:
        return self.size + self.squashed * self.num_continuous

    def masked(self, xp: Namespace, outputs: Array, masks: Array | None) -> Array:
        """`outputs` in which only the options where `masks` (options, samples) holds can occur."""
        if masks is None:
            return outputs
        logits = outputs[self.num_continuous : self.size]
        logits = xp.where(masks[self._option_of_logit], logits, EXCLUDED)
        return xp.concatenate([outputs[: self.num_continuous], logits, outputs[self.size :]])

    def highest_logits(self, outputs: Array) -> Array:
        """That of each discrete action: (actions, samples)."""
        return self._logits(outputs).max(axis=1)

    def squash(self, xp: Namespace, samples: Array) -> Array:
        """The actions for these samples, in the network's units. They may still need clipping."""
        if not self.squashed:
            return samples
        bounded = np.zeros((len(samples), 1), bool)
        bounded[: self.num_continuous, 0] = self.bounded
        return xp.tanh(samples) if bounded.all() else xp.where(bounded, xp.tanh(samples), samples)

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
            continuous = continuous + self._stds(xp, outputs) * noise[: self.num_continuous]
        if not self.discrete_sizes:
            return continuous
        logits = self._logits(outputs if noise is None else outputs[: self.size] + noise)
        chosen = logits.argmax(axis=1).astype(outputs.dtype)
        return xp.concatenate([continuous, chosen]) if self.num_continuous else chosen

    def log_probability(self, xp: Namespace, outputs: Array, samples: Array) -> Array:
        log_stds = self._log_stds(outputs)
        distances = (samples[: self.num_continuous] - self.means(outputs)) * xp.exp(-log_stds)
        total = (-0.5 * distances**2 - log_stds - LOG_SQRT_TAU).sum(axis=0)
        if self.squashed:  # less log tanh′(u) = 2·(log 2 - log(eᵘ + e⁻ᵘ))
            u = samples[: self.num_continuous]
            log_slopes = 2 * (math.log(2) - xp.logaddexp(u, -u))
            total -= (log_slopes * np.array(self.bounded, np.float32)[:, None]).sum(axis=0)
        if self.discrete_sizes:
            chosen = self._one_hot(samples)
            total += xp.where(chosen, self._log_softmax(xp, outputs), 0).sum(axis=(0, 1))
        return total

    def entropy(self, xp: Namespace, outputs: Array) -> Array:
        """That of the samples, before any squashing."""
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
        means = self.squash(xp, self.means(outputs))
        if not self.discrete_sizes:
            return means
        chances = xp.exp(self._log_softmax(xp, outputs)).reshape(-1, outputs.shape[1])
        return xp.concatenate([means, chances])

    def surprise(self, outputs: Array, samples: Array) -> Array:
        """How the samples differ from `expected`, with each discrete action one-hot."""
        continuous = self.squash(np, samples[: self.num_continuous])
        chosen = self._one_hot(samples).reshape(-1, samples.shape[1])
        return np.concatenate([continuous, chosen]) - self.expected(np, outputs)

    def as_inputs(self, xp: Namespace, samples: Array) -> Array:
        """Actions as a network reads them: clipped to their bounds, or one-hot if discrete."""
        limit = np.where(self.bounded, 1, np.inf).astype(np.float32)[:, None]
        continuous = self.squash(xp, samples[: self.num_continuous])
        continuous = xp.minimum(xp.maximum(continuous, -limit), limit)
        if not self.discrete_sizes:
            return continuous
        return xp.concatenate([continuous, self._one_hot(samples).reshape(-1, samples.shape[1])])

    def means(self, outputs: Array) -> Array:
        return outputs[: self.num_continuous]

    def _one_hot(self, samples: Array) -> Array:
        options = np.arange(max(self.discrete_sizes, default=0))
        return samples[self.num_continuous :, None] == options[None, :, None]

    def _log_stds(self, outputs: Array) -> Array:
        log_stds = outputs[self.size :]
        return log_stds.clip(*SQUASHED_LOG_STD) if self.squashed else log_stds

    def _stds(self, xp: Namespace, outputs: Array) -> Array:
        return xp.exp(self._log_stds(outputs))

    @cached_property
    def _option_of_logit(self) -> Array:
        """For each logit, its row in a mask. Padding repeats the action's last option."""
        sizes = np.array(self.discrete_sizes)[:, None]
        firsts = np.cumsum(sizes, axis=0) - sizes
        return (firsts + np.minimum(np.arange(sizes.max()), sizes - 1)).ravel()

    def _logits(self, outputs: Array) -> Array:
        shape = (len(self.discrete_sizes), max(self.discrete_sizes), outputs.shape[1])
        logits = outputs[self.num_continuous : self.size].reshape(shape)
        if min(self.discrete_sizes) == shape[1]:
            return logits
        padding = np.arange(shape[1]) >= np.array(self.discrete_sizes)[:, None]
        return logits + EXCLUDED * padding[:, :, None]

    def _log_softmax(self, xp: Namespace, outputs: Array) -> Array:
        logits = self._logits(outputs)
        logits = logits - logits.max(axis=1, keepdims=True)
        return logits - xp.log(xp.exp(logits).sum(axis=1, keepdims=True))
