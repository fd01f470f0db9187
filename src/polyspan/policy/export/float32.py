"""Computing a policy in float32 alone: keeping its precision, and refusing where that fails."""

from dataclasses import replace

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.policy.coding import Decoder, integer_boxes
from polyspan.policy.policy import Policy
from polyspan.policy.spaces import Space

TOLERANCE = 1e-5  # of an action's range
LARGEST = float(np.finfo(np.float32).max)
HUGE = 1e30  # beyond it, or below its inverse, float32 arithmetic may overflow or lose digits
LARGEST_INTEGER = 2**24  # float32 holds every integer up to this one
ORDINARY_ROUNDING = 1e-6  # the network's own inputs are rounded by about this much


def two_parts(values: Array, dtype: object = np.float32) -> tuple[Array, Array]:
    """`values` rounded to `dtype`, and what that lost. Using both keeps a large offset's digits."""
    rough = values.astype(dtype)
    return rough, (values - rough).astype(dtype)


def inner_bounds(low: Array, high: Array) -> tuple[Array, Array]:
    """The bounds as finite float32 numbers, rounded inwards so that an action stays inside."""
    near_low, near_high = np.clip([low, high], -LARGEST, LARGEST).astype(np.float32)
    return (
        np.where(near_low < low, np.nextafter(near_low, near_high), near_low),
        np.where(near_high > high, np.nextafter(near_high, near_low), near_high),
    )


def check_float32(policy: Policy, subspace: bool, tolerance: float = TOLERANCE) -> None:
    """Refuse a policy that would not act as it does, were all its numbers float32."""
    _check_sizes(policy.correction)
    points = policy.point[:, None]
    points = np.hstack([points, policy.domain.corners()]) if subspace else points
    for error, what in (_action_error(policy), _observation_error(policy.correction, points)):
        if error > tolerance:
            raise InputError(
                f"float32 cannot hold {what}: rounding would move the action by {error:.2g} of its "
                f"range, and the tolerance is {tolerance:g}. Subtract the offset in the "
                "environment, export to ONNX with float64, or export with a larger tolerance"
            )


def _check_sizes(policy: Policy) -> None:
    for role, space in (("observation", policy.observation_space), ("action", policy.action_space)):
        if (np.abs(space.bounds[:, ~space.continuous]) > LARGEST_INTEGER).any():
            raise InputError(
                f"float32 cannot hold the {role} space {space}, whose discrete values go beyond "
                f"{LARGEST_INTEGER:,}; let them start at 0, or export to ONNX with integers"
            )
    mean, scale, _ = policy.normaliser
    sizes = mean, scale, 1 / scale[scale != 0], policy.decoder.centre, policy.decoder.scale
    if any((np.abs(each) > HUGE).any() for each in sizes):
        raise InputError(
            f"float32 cannot hold this policy, whose observations or actions are beyond {HUGE:g} "
            f"or below {1 / HUGE:g} in size; change their units, or export to ONNX with float64"
        )


def _rounding(space: Space, sizes: Array) -> Array:
    """The most that float32 changes each number (width,) of a flat value of these sizes."""
    exact = [np.can_cast(leaf.dtype, np.float32) for leaf in space.leaves]
    exact = np.repeat(exact, [leaf.width for leaf in space.leaves]) | ~space.continuous
    exact |= integer_boxes(space) & (sizes <= LARGEST_INTEGER)
    return np.where(exact, 0, np.spacing(sizes.astype(np.float32)).astype(float) / 2)


def _action_error(policy: Policy) -> tuple[float, str]:
    """The worst rounding of an action as a share of its range, and that action in words."""
    decoder = Decoder(policy.action_space, policy.large_bounds)
    centre, half_range = decoder.centre[:, 0], decoder.scale[:, 0]
    ranges = np.where(half_range > 0, 2 * half_range, np.maximum(np.abs(centre), 1))
    errors = _rounding(policy.action_space, np.abs(centre) + half_range) / ranges
    if policy.residual:  # the rounding of the sum, and the margin that keeps it inside the bound
        errors = 2 * float(np.finfo(np.float32).eps) * (np.abs(centre) + half_range) / ranges
    row = errors.argmax()
    return errors[row], f"number {row} of the action, {centre[row]:.12g} ± {half_range[row]:.3g}"


def _observation_error(policy: Policy, points: Array) -> tuple[float, str]:
    """How far rounding the observations moves an action, and the worst of them in words.

    Only a number whose offset is far larger than its variation matters. Each such input is moved
    by its rounding error, in a random direction, on the states met in training.
    """
    space, count = policy.observation_space, policy.encoder.num_continuous
    mean, scale = policy.normaliser.mean[:count, 0], policy.normaliser.scale[:count, 0]
    deviation = np.divide(1, scale, out=np.zeros(count), where=scale != 0)
    sizes = np.zeros(space.width)
    sizes[space.continuous] = np.abs(mean) + deviation
    errors = _rounding(space, sizes)[space.continuous] * scale
    if errors.max(initial=0) <= ORDINARY_ROUNDING:
        return 0, ""
    rng, step = np.random.default_rng(0), policy.step
    probes = policy.probes if policy.probes.size else rng.normal(size=(step.input_size, 128))
    shifts = np.pad(errors, (0, step.features - count))
    past = np.tile(np.pad(shifts, (0, step.distribution.size)), step.history)
    shifts = np.concatenate([shifts, past, np.zeros(step.memory)])[:, None]
    shifts = shifts * rng.choice([-1, 1], probes.shape)
    before, after = (
        replace(policy, probes=inputs.astype(float)).behaviours(points)
        for inputs in (probes, probes + shifts)
    )
    worst = errors.argmax()
    row = np.flatnonzero(space.continuous)[worst]
    what = f"number {row} of the observation, {mean[worst]:.12g} ± {deviation[worst]:.3g}"
    return np.abs(after - before).max() / 2, what
