"""The picture in an observation, and the convolutions that read it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.errors import InputError
from polyspan.policy.spaces import Space

Convolution = tuple[int, ...]  # its channels, the side of its kernel, and its stride
BYTES = ("uint8", "bool")
SMALLEST_SIDE = 5  # anything smaller is read as plain numbers, unless the user asks otherwise


@dataclass(frozen=True)
class Picture:
    """A `Box` with two axes for the height and the width, and up to two for channels and frames."""

    start: int  # its first row among the network's inputs
    shape: tuple[int, ...]
    in_bytes: bool
    convolutions: tuple[Convolution, ...]

    @classmethod
    def of(cls, space: Space, convolutions: Sequence[Sequence[int]]) -> Self | None:
        """The largest picture of `space`, or None if there are no convolutions to read one."""
        if not convolutions:
            return None
        if any(len(each) != 3 or min(each) < 1 for each in convolutions):
            raise InputError(
                "each convolution is [channels, kernel, stride], such as [16, 3, 1], "
                f"not {convolutions!r:.80}"
            )
        if not (found := cls.largest(space, tuple(map(tuple, convolutions)))):
            raise InputError(f"convolutions need a Box with 2 to 4 axes, but there is {space}")
        if min(found.sizes[-1]) < 1:
            _, height, width = found.sizes[0]
            raise InputError(f"a picture of {height}×{width} is too small for those convolutions")
        return found

    @classmethod
    def largest(cls, space: Space, convolutions: tuple[Convolution, ...]) -> Self | None:
        boxes = [leaf for leaf in space.leaves if leaf.kind == "Box"]  # the first of the inputs
        starts = np.cumsum([0, *(box.width for box in boxes)]).tolist()
        pictures = [
            cls(start, box.shape, box.dtype in BYTES, convolutions)
            for start, box in zip(starts, boxes, strict=False)
            if 2 <= len(box.shape) <= 4
        ]
        return max(pictures, key=lambda picture: picture.pixels, default=None)

    @property
    def pixels(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> slice:
        """Where it lies among the network's inputs."""
        return slice(self.start, self.start + self.pixels)

    @cached_property
    def spatial_axes(self) -> tuple[int, int]:
        """Those of the height and the width. The channels come last, unless they clearly do not."""
        last = len(self.shape) - 1
        if last > 1:
            a, b, c = self.shape[-3:]
            if not (a < min(b, c) or a != b == c):
                return last - 2, last - 1
        return last - 1, last

    @cached_property
    def axes(self) -> tuple[int, ...]:
        """The order that puts the frames and the channels before the height and the width."""
        others = (axis for axis in range(len(self.shape)) if axis not in self.spatial_axes)
        return *others, *self.spatial_axes

    @cached_property
    def sizes(self) -> list[tuple[int, int, int]]:
        """The channels, height and width of the picture, and of each convolution's result."""
        height, width = (self.shape[axis] for axis in self.spatial_axes)
        sizes = [(self.pixels // max(height * width, 1), height, width)]
        for channels, kernel, stride in self.convolutions:
            height, width = (max(0, (side - kernel) // stride + 1) for side in (height, width))
            sizes.append((channels, height, width))
        return sizes

    @property
    def weight_shapes(self) -> list[tuple[int, int]]:
        """Each convolution's outputs, and its inputs: channels × kernel rows × kernel columns."""
        pairs = zip(self.convolutions, self.sizes, strict=False)
        return [(outputs, channels * kernel**2) for (outputs, kernel, _), (channels, _, _) in pairs]

    def width_after(self, inputs: int) -> int:
        """How many numbers are left of so many `inputs` once the convolutions have run."""
        return math.prod(self.sizes[-1]) + inputs - self.pixels

    def planes(self, inputs: Array) -> Array:
        """The picture (channels, height, width, samples) in `inputs` (inputs, samples)."""
        picture = inputs[self.rows].reshape(*self.shape, inputs.shape[1])
        return picture.transpose(*self.axes, len(self.shape)).reshape(*self.sizes[0], -1)

    def others(self, xp: Namespace, inputs: Array) -> Array:
        """The rows of `inputs` that are not the picture's."""
        return xp.concatenate([inputs[: self.start], inputs[self.rows.stop :]])


def is_picture(space: Space) -> bool:
    """Whether `space` is one `Box` of pixels in bytes. A small matrix does not count."""
    if space.kind != "Box" or space.dtype not in BYTES:
        return False
    axes = len(space.shape)
    return axes in (3, 4) or (axes == 2 and min(space.shape) >= SMALLEST_SIDE)


def default_convolutions(space: Space) -> tuple[Convolution, ...]:
    """None, unless `space` holds a picture of bytes. A large one is shrunk to 8 pixels a side."""
    picture = Picture.largest(space, ())
    sides = list(picture.sizes[0][1:]) if picture and picture.in_bytes else [0]
    if min(sides) < SMALLEST_SIDE:
        return ()
    if min(sides) <= 16:
        return ((16, 3, 1),)
    convolutions, sides = [(16, 4, 4)], [side // 4 for side in sides]
    while max(sides) > 8 and min(sides) >= 3:
        convolutions.append((32, 3, 2))
        sides = [(side - 1) // 2 for side in sides]
    return tuple(convolutions)
