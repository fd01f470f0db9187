"""Named groups of geoms that grow together in radius and mass, without compiling again."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

import mujoco
import numpy as np

from polyspan.arrays import Array

Kind = mujoco.mjtGeom
ROUND = [int(Kind.mjGEOM_SPHERE), int(Kind.mjGEOM_CAPSULE), int(Kind.mjGEOM_CYLINDER)]


class Parts:
    """A part's factor multiplies the mass of its geoms, and the radius of the round ones.

    Where a body's inertia is that of its round geoms, it is computed from them as the compiler
    would. Any other body, such as one with a mesh or an `<inertial>`, is scaled as a whole by the
    mean factor of its geoms.
    """

    def __init__(
        self, spec: mujoco.MjSpec, model: mujoco.MjModel, patterns: Mapping[str, tuple[str, ...]]
    ) -> None:
        names = [model.geom(geom).name for geom in range(model.ngeom)]
        matches = {
            part: np.array([any(fnmatchcase(name, each) for each in globs) for name in names])
            for part, globs in patterns.items()
        }
        self.geoms = {part: mask for part, mask in matches.items() if mask.any()}
        self.round = np.isin(model.geom_type, ROUND)
        self.capped = model.geom_type != int(Kind.mjGEOM_CYLINDER)
        is_sphere = model.geom_type == int(Kind.mjGEOM_SPHERE)
        self.half_lengths = np.where(is_sphere, 0, model.geom_size[:, 1])
        self.radii = np.where(self.round, model.geom_size[:, 0], 1)
        self.positions = model.geom_pos.copy()
        self.axes = np.array([_matrix(quat)[:, 2] for quat in model.geom_quat]).reshape(-1, 3)
        self.members = model.geom_bodyid == np.arange(model.nbody)[:, None]  # (bodies, geoms)

        lengths = 2 * self.half_lengths + self.capped * self.radii * 4 / 3
        self.masses = np.pi * self.radii**2 * lengths
        for geom in spec.geoms:
            given = not np.isnan(geom.mass)
            self.masses[geom.id] = geom.mass if given else geom.density * self.masses[geom.id]
        # The compiler may have rescaled all masses to a total.
        totals = (self.members @ self.masses)[model.geom_bodyid]
        self.masses *= model.body_mass[model.geom_bodyid] / np.where(totals > 0, totals, 1)

        _, centres, tensors = self._inertias(np.ones(model.ngeom))
        frames = np.array([_matrix(quat) for quat in model.body_iquat])
        compiled = frames * model.body_inertia[:, None] @ frames.transpose(0, 2, 1)
        error = np.abs(tensors - compiled).max(axis=(1, 2))
        self.from_geoms = (
            (error < 1e-5 * model.body_inertia.max(axis=1))
            & np.isclose(centres, model.body_ipos).all(axis=1)
            & ~(self.members & ~self.round).any(axis=1)
        )

    def apply(self, model: mujoco.MjModel, factors: Mapping[str, float]) -> None:
        """Grow the parts of `model`, whose geoms and inertias are at their stock values."""
        scales = np.ones(model.ngeom)
        for part, factor in factors.items():
            scales[self.geoms[part]] *= factor
        model.geom_size[self.round, 0] *= scales[self.round]
        changed = (self.members & (scales != 1)).any(axis=1)

        masses, centres, tensors = self._inertias(scales)
        bodies = np.flatnonzero(changed & self.from_geoms)
        moments, frames = np.linalg.eigh(tensors[bodies])
        frames[:, :, 2] *= np.linalg.det(frames)[:, None]  # a rotation, not a reflection
        model.body_mass[bodies], model.body_ipos[bodies] = masses[bodies], centres[bodies]
        model.body_inertia[bodies] = moments
        for body, frame in zip(bodies.tolist(), frames, strict=True):
            if model.body_simple[body]:  # its inertial frame must stay its own frame
                model.body_inertia[body] = tensors[body].diagonal()
            else:
                mujoco.mju_mat2Quat(model.body_iquat[body], frame.ravel())

        for body in np.flatnonzero(changed & ~self.from_geoms).tolist():
            model.body_mass[body] *= (scale := scales[self.members[body]].mean())
            model.body_inertia[body] *= scale

    def _inertias(self, scales: Array) -> tuple[Array, Array, Array]:
        """Each body's mass, centre of mass (bodies, 3) and inertia about it (bodies, 3, 3)."""
        mass, radius, half = self.masses * scales, self.radii * scales, self.half_lengths
        caps = mass * self.capped * 2 * radius / (2 * radius + 3 * half)  # the two half spheres
        tube = mass - caps
        along = (tube / 2 + caps * 0.4) * radius**2
        across = tube * (radius**2 / 4 + half**2 / 3)
        across += caps * (0.4 * radius**2 + half**2 + 0.75 * half * radius)
        own = across[:, None, None] * np.eye(3) + _outer(self.axes, along - across)

        masses = self.members @ mass
        centres = self.members @ (mass[:, None] * self.positions)
        centres /= np.where(masses > 0, masses, 1)[:, None]
        offsets = self.positions - self.members.T @ centres
        squares = mass * np.square(offsets).sum(axis=1)
        shifted = own + squares[:, None, None] * np.eye(3) - _outer(offsets, mass)
        return masses, centres, (self.members @ shifted.reshape(-1, 9)).reshape(-1, 3, 3)


def _outer(vectors: Array, weights: Array) -> Array:
    return weights[:, None, None] * vectors[:, :, None] * vectors[:, None, :]


def _matrix(quat: Array) -> Array:
    matrix = np.zeros(9)
    mujoco.mju_quat2Mat(matrix, quat)
    return matrix.reshape(3, 3)
