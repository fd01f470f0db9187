"""Network inputs that hold a picture, stored with a byte for each pixel and not four."""

from dataclasses import dataclass, field

import jax
import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.policy.normaliser import Normaliser
from polyspan.policy.picture import Picture


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pixels:
    """Every array has a column for each sample, so they are stacked and gathered like any other."""

    raw: Array  # (pixels, samples), in uint8
    normaliser: Normaliser  # of the picture's channels, with a row for each
    others: Array  # (the other inputs, samples), already normalised
    picture: Picture = field(metadata={"static": True})


def compacted(picture: Picture | None, normaliser: Normaliser, raw: Array, inputs: Array) -> Array:
    """`inputs` as they are stored. `raw` holds the features from before the `normaliser`."""
    if not (picture and picture.in_bytes):
        return inputs

    def by_channel(column: Array) -> Array:
        corner = picture.planes(column)[:, 0, 0]
        return corner.astype(np.float32).repeat(raw.shape[1], axis=1)

    clip = np.full((1, raw.shape[1]), normaliser.clip, np.float32)
    channels = Normaliser(by_channel(normaliser.mean), by_channel(normaliser.scale), clip)
    return Pixels(raw[picture.rows].astype(np.uint8), channels, picture.others(np, inputs), picture)


def expanded(xp: Namespace, stored: Array) -> Array:
    """Undo `compacted`."""
    if not isinstance(stored, Pixels):
        return stored
    picture, (mean, scale, clip), samples = stored.picture, stored.normaliser, stored.raw.shape[1]
    shape = [1 if axis in picture.spatial_axes else n for axis, n in enumerate(picture.shape)]
    normaliser = Normaliser(mean.reshape(*shape, samples), scale.reshape(*shape, samples), clip[0])
    pixels = normaliser(xp, stored.raw.reshape(*picture.shape, samples)).reshape(-1, samples)
    before, after = stored.others[: picture.start], stored.others[picture.start :]
    return xp.concatenate([before, pixels, after])
