"""The points of a subspace, and how a point mixes the anchors. Points are columns."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.errors import InputError
from polyspan.settings import Bounds, Checked, Registry

MOST_ANCHORS = 64
Anchors = Annotated[int, Bounds(1, MOST_ANCHORS)]


@dataclass(frozen=True)
class Domain(Checked, ABC):
    anchors: Anchors

    @property
    def size(self) -> int:
        """How many numbers a point has."""
        return self.anchors

    @property
    def centre(self) -> Array:
        """The point in the middle."""
        return np.full(self.size, 1 / self.anchors)

    def mix(self, xp: Namespace, points: Array) -> Array:
        """The anchors' weights (anchors, count) at `points` (size, count)."""
        return points

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Uniformly random points."""

    def spread(self, count: int) -> Array:
        """`count` points that cover the domain evenly, always the same ones."""
        cloud = np.hstack([self.landmarks(), self.draw(np.random.default_rng(0), 4096)])
        chosen, distances = [], np.full(cloud.shape[1], np.inf)
        for _ in range(count):
            if distances.max() == 0:
                distances[:] = np.inf  # a finite domain starts over
            chosen.append(cloud[:, distances.round(9).argmax()])
            distances = np.minimum(distances, np.abs(cloud - chosen[-1][:, None]).sum(axis=0))
        return np.array(chosen).reshape(count, self.size).T

    def spread_from(self, point: Array, count: int) -> Array:
        """Evenly spread points, with `point` first and in place of the one nearest to it.

        A corner gives way only to itself, or if there is nothing else: no mix stands in for it.
        """
        grid = self.spread(count)
        distances = np.abs(grid - point[:, None]).sum(axis=0)
        is_corner = (grid.T[:, None] == self.corners().T).all(axis=2).any(axis=1)
        nearest = np.lexsort((distances, is_corner, distances > 1e-9))[0]
        return np.hstack([point[:, None], np.delete(grid, nearest, axis=1)])

    def corners(self) -> Array:
        """The extreme points, as columns."""
        return np.eye(self.anchors)

    def landmarks(self) -> Array:
        """The points that `spread` prefers to equally distant random ones."""
        return self.corners()

    def towards(self, point: Array, shares: Array) -> Array:
        """The points that lie these `shares` of the way from the column `point` to each corner."""
        return np.hstack([point + share * (self.corners() - point) for share in shares])

    def checked(self, point: object) -> Array:
        """A user's point as a vector. It may lie outside the hull of the anchors."""
        try:
            vector = np.array(point, float, ndmin=1)
        except (TypeError, ValueError):
            vector = np.empty(0)
        if vector.shape != (self.size,) or not np.isfinite(vector).all():
            raise InputError(f"a point of {self} is {self.size} finite numbers, not {point!r}")
        total = self.mix(np, vector[:, None]).sum()
        if abs(total - 1) > 1e-4:
            raise InputError(f"the numbers of a point must sum to 1, not {total:g}")
        return vector


@dataclass(frozen=True)
class Simplex(Domain):
    """The convex hull of the anchors. A point is their weights.

    Attributes:
        anchors: How many there are.
    """

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        waits = rng.standard_exponential((self.anchors, count))
        return waits / waits.sum(axis=0)

    def spread(self, count: int) -> Array:
        if self.anchors != 2:
            return super().spread(count)
        t = np.linspace(0, 1, count)
        return np.array([1 - t, t])

    def landmarks(self) -> Array:
        corners, (one, other) = self.corners(), np.triu_indices(self.anchors, 1)
        return np.hstack([corners, self.centre[:, None], (corners[:, one] + corners[:, other]) / 2])


@dataclass(frozen=True)
class Vertices(Domain):
    """The anchors themselves. A point is one-hot.

    Attributes:
        anchors: How many there are.
    """

    @property
    def centre(self) -> Array:
        return self.corners()[:, 0]

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return self.corners()[:, rng.integers(self.anchors, size=count)]

    def towards(self, point: Array, shares: Array) -> Array:
        return self.corners()  # nothing lies between them


@dataclass(frozen=True)
class Cube(Domain):
    """The box [0, 1]ⁿ, whose origin is the first anchor and whose axes end at the others.

    Attributes:
        anchors: How many there are. A point has one number fewer.
    """

    @property
    def size(self) -> int:
        return self.anchors - 1

    @property
    def centre(self) -> Array:
        return np.full(self.size, 0.5)

    def mix(self, xp: Namespace, points: Array) -> Array:
        return xp.concatenate([1 - points.sum(axis=0, keepdims=True), points])

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return rng.random((self.size, count))

    def spread(self, count: int) -> Array:
        return np.linspace(0, 1, count)[None] if self.size == 1 else super().spread(count)

    def corners(self) -> Array:
        return np.array([np.zeros(self.size), np.ones(self.size)]).T


@dataclass(frozen=True)
class Curve(Cube):
    """The Bézier curve with the anchors as its control points. A point is t in [0, 1].

    Attributes:
        anchors: How many control points there are.
    """

    @property
    def size(self) -> int:
        return 1

    def mix(self, xp: Namespace, points: Array) -> Array:
        t, degree = points[0], self.anchors - 1
        terms = [math.comb(degree, i) * t**i * (1 - t) ** (degree - i) for i in range(degree + 1)]
        return xp.stack(terms)


def distinct(points: Array) -> Array:
    """Each column once, in the order in which they first come."""
    return np.transpose(list({point.tobytes(): point for point in points.T}.values()))


DOMAINS: Registry[Domain] = Registry(
    "domain", Domain, {"simplex": Simplex, "vertices": Vertices, "cube": Cube, "curve": Curve}
)
