"""A subspace of policies, standing at one of its points."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.formats import reading
from polyspan.policy import contents, file
from polyspan.policy.checks import check_numbers, check_shapes
from polyspan.policy.coding import Decoder, Encoder
from polyspan.policy.controller import Controller, carry_of
from polyspan.policy.domains import Domain
from polyspan.policy.endings import FORMATS, POLICY
from polyspan.policy.fidelity import Fidelity
from polyspan.policy.history import History
from polyspan.policy.masks import flat_masks
from polyspan.policy.network import Actor
from polyspan.policy.normaliser import Normaliser
from polyspan.policy.picture import Convolution, Picture
from polyspan.policy.residual import Residual
from polyspan.policy.spaces import Space
from polyspan.policy.step import PolicyStep
from polyspan.storage import PathLike

FILE_NAME = "policy.safetensors"  # inside a run folder
NO_LOG_STD = np.empty((1, 0), np.float32)


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """A subspace of policies, and the point of it at which `act` acts.

    `train`, `grow`, `adapt`, `imitate` and `load` make one. It never changes.

    Attributes:
        observation_space: What it observes.
        action_space: What it acts in.
        domain: All the points of the subspace, and how many anchors it has.
        point: Where it acts.
        origin: The environment and the settings that it was trained with.
        history: The course of its training. Only the result of `train` or `grow` has one.
        history_length: How many of its last observations and actions it sees.
        convolutions: Those that read its picture, each as (channels, kernel, stride).
        squashed: Whether its bounded actions pass through tanh, as SAC's do.
        masked: Whether it was trained with action masks. Its exports then take a mask.
    """

    actor: Actor
    activation: str
    normaliser: Normaliser
    observation_space: Space
    action_space: Space
    domain: Domain
    point: Array
    probes: Array  # network inputs met in training, on which members are compared
    origin: Mapping[str, Any] = field(default_factory=dict)
    history: History | None = None
    history_length: int = 0
    large_bounds: bool = True  # see `Decoder`; false only for some files of version 1
    convolutions: tuple[Convolution, ...] = ()
    squashed: bool = False
    masked: bool = False
    residual: Residual | None = None  # if it adds a correction to the action of a user's controller

    def at(self, point: object) -> "Policy":
        """The same subspace, acting at `point`."""
        return replace(self, point=self.domain.checked(point))

    def act(
        self,
        observation: Any,
        *,
        sample: bool = False,
        rng: np.random.Generator | None = None,
        mask: Any = None,
        controller_action: Any = None,
    ) -> Any:
        """The action for one observation, or the actions for a batch.

        The action is the likeliest one, unless `sample` asks for a draw (from `rng`, if given).
        A `mask` has a flag for each option of the discrete actions, and only an option whose flag
        is true can be chosen. A residual policy adds its correction to `controller_action`, or
        else asks its controller for that action.
        """
        if self.step.carry_size:
            length = self.history_length
            raise InputError(
                f"this policy has {f'a history of length {length}' if length else 'a memory'}, "
                "which `act` does not keep; use `controller = policy.start()` for each episode, "
                "then `controller.act`"
            )
        if self._has_stateful_controller and controller_action is None:
            raise InputError(
                "the controller of this residual policy has state, which `act` does not reset; "
                "pass its action as controller_action, or use `policy.start()` for each episode"
            )
        return self._advance(None, observation, sample, rng, mask, controller_action)[1]

    def start(self) -> Controller:
        """A controller for one episode, whose `act` keeps any history or memory."""
        if self.residual and self.residual.stateful and self.residual.controller:
            # A new `Residual` has no episode under way, so two controllers never share one.
            return Controller(replace(self, residual=replace(self.residual))._advance)
        return Controller(self._advance)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """The action and the next state, with Stable-Baselines3's signature.

        The state of a policy with a history or a memory has a row for each environment. None
        starts all their episodes, and `episode_start` has a flag for each that starts now.
        """
        if not (self.step.carry_size or self._has_stateful_controller):
            return self.act(observation, sample=not deterministic, mask=action_masks), state
        carry = None if state is None else carry_of(state, episode_start, self.step.carry_size)
        if self._has_stateful_controller and np.any(episode_start):
            carry = None
        carry, action = self._advance(carry, observation, not deterministic, None, action_masks)
        return action, np.ascontiguousarray(carry.T, np.float32)

    def flat_step(
        self,
        members: Actor,
        carry: Array,
        observations: Array,
        noise: Array | None,
        masks: Array | None = None,
    ) -> tuple[Array, Array]:
        """The next carry and the flat actions, for flat observations (width, envs).

        Each of the `members` acts in an equal block of the environments. For a residual policy,
        the controller's actions follow the observations, and the result is their corrected form.
        """
        # A call of `dot` costs less than one of `matmul`, but it takes no stack of matrices.
        product: Any = np.ndarray.dot if observations.shape[1] == 1 else np.matmul
        if noise is None:  # the likeliest action needs no standard deviations
            members = Actor(members.layers, NO_LOG_STD, members.convolutions, members.gru)
        network = partial(members.run, np, self.activation, self.step.picture, product=product)
        features = self.normaliser(np, self.encoder(observations))
        carry, decision = self.step(np, network, carry, features, noise, masks)
        actions = self.decoder(np, decision.samples)
        if self.residual:
            actions = self.action_space.clip(observations[-len(actions) :] + actions)
        return carry, actions

    def _advance(
        self,
        carry: Array | None,
        observation: Any,
        sample: bool,
        rng: np.random.Generator | None,
        mask: Any,
        controller_action: Any = None,
    ) -> tuple[Array, Any]:
        """`flat_step` on a user's observation or batch. A carry of None starts the episodes."""
        columns, batched = self.observation_space.columns(observation)
        if np.count_nonzero(np.isfinite(columns)) < columns.size:  # quicker than `all`
            raise InputError("the observation holds a NaN or an infinity")
        if self.residual:
            spaces, first = (self.observation_space, self.action_space), carry is None
            columns = self.residual.inputs(*spaces, columns, controller_action, first)
        elif controller_action is not None:
            raise InputError("only a residual policy takes a controller_action")
        if self.step.carry_size or self.residual:
            carry = self.step.start(columns.shape[1]) if carry is None else carry
            if carry.shape[1] != columns.shape[1]:
                raise InputError(
                    f"the state is that of {carry.shape[1]} environments, but there are "
                    f"observations of {columns.shape[1]}"
                )
        noise = None
        if sample:
            rng = np.random.default_rng(rng)
            noise = self.decoder.distribution.noise(rng, 1, columns.shape[1])[0]
        if mask is not None:
            mask = flat_masks(mask, self.action_space, columns.shape[1])
        carry, flat = self.flat_step(self.member, carry, columns, noise, mask)
        actions = self.action_space.unflatten(flat)
        if batched:
            return carry, actions
        return carry, (actions if self.action_space.shape else self.action_space.items(actions))[0]

    def members(self, points: Array) -> Actor:
        """The weights at each column of `points`."""
        return self.actor.at(self.domain.mix(np, points).astype(np.float32))

    def behaviour_distances(self, points: Array, others: Array) -> Array:
        """How differently each of `points` acts from each of `others`, on states met in training.

        It is the mean, over the parts of the action, of a continuous one's difference as a share
        of its range, or a discrete one's total variation distance: 0 is alike, and 1 is opposite.
        """
        ours, theirs = self.behaviours(points), self.behaviours(others)
        totals = np.array([np.abs(theirs - each).sum(axis=(1, 2)) for each in ours])
        return totals / (2 * max(1, self.probes.shape[1]) * self.action_space.width)

    def behaviour_distance(self) -> float:
        """The mean of `behaviour_distances` between the far ends of the subspace."""
        ends = self.domain.corners()
        if (count := ends.shape[1]) < 2:
            return 0.0
        return float(self.behaviour_distances(ends, ends).sum() / (count * (count - 1)))

    def behaviours(self, points: Array) -> Array:
        """The expected actions on the probes: (points, rows, probes)."""
        distribution, count = self.decoder.distribution, points.shape[1]
        if not self.probes.size:
            return np.zeros((count, 0, 0))
        members, inputs = self.members(points), np.tile(self.probes, count)
        outputs, _ = members.run(np, self.activation, self.step.picture, inputs)
        expected = distribution.expected(np, outputs)
        bounded = np.flatnonzero(distribution.bounded)
        expected[bounded] = expected[bounded].clip(-1, 1)
        return np.array(np.split(expected, count, axis=1))

    def weight_distance(self) -> float:
        """The mean distance between two anchors' parameters, relative to an anchor's norm."""
        if self.domain.anchors == 1:
            return 0.0
        parts = [part.reshape(len(part), -1) for layer in self.actor.all_layers for part in layer]
        products = sum((part @ part.T for part in parts), np.zeros((self.domain.anchors,) * 2))
        norms = np.diag(products)
        squares = (norms[:, None] + norms - 2 * products)[np.triu_indices(len(norms), 1)]
        return float(np.sqrt(squares.clip(0)).mean() / np.sqrt(norms).mean())

    def save(self, path: PathLike) -> None:
        """Write the whole subspace and its point to one file, atomically."""
        path = Path(path).expanduser()
        if (ending := path.suffix.lower()) in FORMATS and ending != POLICY:
            raise InputError(
                f"{path} names {FORMATS[ending]}, which `ps.export(policy, path)` writes; "
                f"`save` writes a policy file, such as {path.stem}{POLICY}"
            )
        file.write(path, *contents.of(vars(self)))

    @property
    def fidelity(self) -> Fidelity | None:
        """How faithful the copy of a controller was that this policy is, or was trained from."""
        record = self.origin.get("imitation") or self.origin.get("start", {}).get("imitation", {})
        return Fidelity.from_json(record) if "action_error" in record else None

    @property
    def correction(self) -> "Policy":
        """The policy that gives a residual policy's correction. Any other policy is its own.

        It observes a `Tuple` of the observation and the controller's action.
        """
        if not self.residual:
            return self
        inputs = self.residual.input_space(self.observation_space, self.action_space)
        outputs = self.residual.correction_space
        return replace(self, observation_space=inputs, action_space=outputs, residual=None)

    @property
    def _has_stateful_controller(self) -> bool:
        return bool(self.residual and self.residual.stateful)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.correction.observation_space, fractions=True)

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.correction.action_space, self.large_bounds, self.squashed)

    @cached_property
    def step(self) -> PolicyStep:
        picture = Picture.of(self.correction.observation_space, self.convolutions)
        features, distribution = self.encoder.size, self.decoder.distribution
        return PolicyStep(
            features, distribution, self.history_length, self.actor.memory_size, picture
        )

    @cached_property
    def member(self) -> Actor:
        """The weights at the policy's point."""
        return self.members(self.point[:, None])

    def __repr__(self) -> str:
        return f"Policy({self.domain}, point={np.round(self.point, 3).tolist()})"


def load(path: PathLike) -> Policy:
    """Open a policy file, or the policy of a run folder. No code in or named by it is run."""
    path = Path(path).expanduser()
    path = path / FILE_NAME if path.is_dir() else path
    description, tensors = file.read(path)
    with reading(f"{path} does not describe a whole policy"):
        policy = Policy(**contents.fields(description, tensors))
        anchors = policy.domain.anchors
        check_shapes(policy.actor, anchors, policy.step, policy.normaliser, policy.probes)
        check_numbers(tensors)
    return policy


def as_policy(given: Policy | PathLike) -> Policy:
    if isinstance(given, Policy):
        return given
    if isinstance(given, str | os.PathLike):
        return load(given)
    hint = ""
    if isinstance(getattr(given, "policy", None), Policy):
        hint = "; use its `.policy`"
    elif callable(given) or hasattr(given, "predict"):
        hint = "; `ps.imitate` copies a controller into a policy"
    raise InputError(
        f"expected a Policy, a policy file or a run folder, not {type(given).__name__}{hint}"
    )
