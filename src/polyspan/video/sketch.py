"""Pictures of a MuJoCo model without OpenGL: the outline of each geom, from far to near."""

from collections.abc import Mapping

import mujoco
import numpy as np
from scipy.spatial import ConvexHull

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.pictures import FAINT, STRONG
from polyspan.video.canvas import Canvas

Kind, Joint = mujoco.mjtGeom, mujoco.mjtJoint
FLOOR, TILE, SHADOW, SCENERY = "#f3f3f3", "#e3e3e3", "#c4c4c4", "#d9d9d9"
TILT = np.radians(20)
# Rows: to the right, upwards, and away from the camera, which looks along y and a little down.
VIEW = np.array([[1, 0, 0], [0, np.sin(TILT), np.cos(TILT)], [0, np.cos(TILT), -np.sin(TILT)]])


class Sketch:
    """The camera follows a robot that can travel, over a floor whose tiles show how far it came.

    It stands still before one that turns about a fixed base, such as an arm.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model, self.data = model, mujoco.MjData(model)
        mujoco.mj_kinematics(model, self.data)
        shown = (model.geom_rgba[:, 3] > 0) & (model.geom_group < 3)  # as in MuJoCo's viewer
        solid = ~np.isin(model.geom_type, (int(Kind.mjGEOM_PLANE), int(Kind.mjGEOM_HFIELD)))
        self.surfaces = {
            geom: _surface(model, geom) for geom in np.flatnonzero(shown & solid).tolist()
        }
        is_mocap = model.body_mocapid[model.body_rootid] >= 0
        self.moves = ((model.body_weldid > 0) & ~is_mocap)[model.geom_bodyid]
        if not self.moves.any():
            raise InputError("no body that moves has a geom, so there is nothing to film")
        places = self.data.geom_xpos[self.moves]
        travels = model.jnt_type[0] in (int(Joint.mjJNT_FREE), int(Joint.mjJNT_SLIDE))
        self.base = None if travels else self.data.xanchor[0].copy()
        centre = places.mean(axis=0) if self.base is None else self.base
        self.rest = centre[2]
        reach = np.linalg.norm(places - centre, axis=1) + model.geom_rbound[self.moves]
        self.height = (3 if travels else 2.4) * reach.max()
        self.tile = 10 ** np.round(np.log10(self.height / 3))
        planes = self.data.geom_xpos[model.geom_type == int(Kind.mjGEOM_PLANE), 2]
        self.floor = planes.min() if len(planes) else self.rest - reach.max()

    def frame(self, pose: Mapping[str, Array]) -> Array:
        """`pose` holds fields of an `MjData`, such as `qpos`."""
        data = self.data
        for name, value in pose.items():
            getattr(data, name)[:] = value
        mujoco.mj_kinematics(self.model, data)
        x, y, z = data.geom_xpos[self.moves].mean(axis=0) if self.base is None else self.base
        # The camera stays level, so that a jump looks like one, until the body would leave it.
        level = np.clip(self.rest + self.height / 20, z - self.height / 4, z + self.height / 4)
        canvas = Canvas(VIEW[:2] @ (x, y, level), self.height)
        self._draw_floor(canvas, x, y)
        order = sorted(self.surfaces, key=lambda geom: -VIEW[2] @ data.geom_xpos[geom])
        solids = {
            geom: data.geom_xpos[geom] + self.surfaces[geom] @ data.geom_xmat[geom].reshape(3, 3).T
            for geom in order
        }
        for points in solids.values():
            canvas.polygon(_outline(points * (1, 1, 0) + (0, 0, self.floor)), SHADOW)
        for geom, points in solids.items():
            canvas.polygon(_outline(points), FAINT if self.moves[geom] else SCENERY, STRONG)
        return canvas.frame()

    def _draw_floor(self, canvas: Canvas, x: float, y: float) -> None:
        def at(across: float, along: float) -> Array:
            return VIEW[:2] @ (across, along, self.floor)

        near, far, tile = y - 2 * self.height, y + self.height / 2, self.tile
        for column in range(int((x - self.height) // tile), int((x + self.height) // tile) + 1):
            left, right = column * tile, (column + 1) * tile
            for row in range(int(near // tile), int(far // tile) + 1):
                front, back = row * tile, min((row + 1) * tile, far)
                corners = [at(left, front), at(right, front), at(right, back), at(left, back)]
                canvas.polygon(corners, TILE if (column + row) % 2 else FLOOR)
            canvas.text(at(left, far) + np.array([0, self.height / 18]), f"{left:g} m")


def _surface(model: mujoco.MjModel, geom: int) -> Array:
    """Points in the geom's own frame, of which it is the convex hull."""
    size, kind = model.geom_size[geom], Kind(model.geom_type[geom])
    turn, rise = np.meshgrid(np.arange(24) * np.pi / 12, np.linspace(-1.5, 1.5, 12))
    ring = np.stack([np.cos(turn), np.sin(turn), 0 * turn], axis=-1).reshape(-1, 3)
    up = np.outer(rise, (0, 0, 1))
    ball = ring * np.cos(rise).reshape(-1, 1) + np.sin(up)
    if kind == Kind.mjGEOM_SPHERE:
        return ball * size[0]
    if kind == Kind.mjGEOM_ELLIPSOID:
        return ball * size
    if kind in (Kind.mjGEOM_CAPSULE, Kind.mjGEOM_CYLINDER):
        return (ball if kind == Kind.mjGEOM_CAPSULE else ring) * size[0] + np.sign(up) * size[1]
    if kind == Kind.mjGEOM_MESH:
        mesh = model.geom_dataid[geom]
        return model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    centre, half = model.geom_aabb[geom].reshape(2, 3)
    return centre + np.sign(ball) * half


def _outline(points: Array) -> Array:
    flat = points @ VIEW[:2].T
    return flat[ConvexHull(flat - flat[0], qhull_options="QJ").vertices]  # QJ: it may be edge-on
