"""What a robot's reward and observation can read: MuJoCo's data, for many environments."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from polyspan.arrays import Array
from polyspan.errors import InputError

if TYPE_CHECKING:
    import mujoco


class Layout(NamedTuple):
    """What stays the same from step to step."""

    model: "mujoco.MjModel"  # the stock one
    substeps: int
    dt: float
    columns: Mapping[str, Any]  # where each field is in a row of MuJoCo's state


class Joint(NamedTuple):
    qpos: Array
    qvel: Array


class Sensor(NamedTuple):
    data: Array


class RobotData:
    """The fields of `mujoco.MjData`, read-only, each with one more axis: the environment, last.

    So `data.qpos` is (nq, envs) and `data.site("tip").xpos` is (3, envs). All of them describe
    the same instant.

    Attributes:
        state: `qpos`, `qvel`, `act`, `mocap_pos` and `mocap_quat`, stacked.
        previous: The data of one step before; at the start of an episode, the same data.
        weights: The robot's `weights`, times their factors.
        terminated: What `Robot.terminated` said, for use in the reward.
        dt: The seconds in a step.
        model: The stock `mujoco.MjModel`.
    """

    terminated: Array

    def __init__(
        self,
        layout: Layout,
        rows: Array,
        derived: Mapping[str, Array],
        derive: Callable[[Array, str], Array],
        weights: Mapping[str, Any],
    ) -> None:
        """`rows` and the `derived` fields have the environment first, as in `mujoco.batch`.

        `derive` computes any other field from `rows`.
        """
        rows.setflags(write=False)
        self._layout, self._rows, self._derived, self._derive = layout, rows, derived, derive
        self._previous: RobotData | None = None
        self.model, self.dt, self.weights = layout.model, layout.dt, weights
        table, columns = rows.T, layout.columns
        self.qpos, self.qvel = table[columns["qpos"]], table[columns["qvel"]]
        self.state, self.ctrl = table[columns["state"]], table[columns["ctrl"]]

    @property
    def previous(self) -> "RobotData":
        return self._previous or self

    def follow(self, previous: "RobotData") -> None:
        """Make `previous` the step before this one, and let go of the step before that."""
        self._previous, previous._previous = previous, None

    def __getattr__(self, name: str) -> Array:
        if name.startswith("_") or name == "terminated":
            raise AttributeError(name)
        if (where := self._layout.columns.get(name)) is not None:
            value = self._rows.T[where]
        else:
            rows = self._derived[name] if name in self._derived else self._derive(self._rows, name)
            value = rows.transpose(*range(1, rows.ndim), 0)
            value.setflags(write=False)
        setattr(self, name, value)
        return value

    def body(self, name: str) -> "Element":
        """With `xpos`, `xquat`, `xmat`, `xipos`, `cvel`, `subtree_com` and `cfrc_ext`."""
        return Element(self, "", self._named("body", name).id)

    def site(self, name: str) -> "Element":
        """With `xpos` and `xmat`."""
        return Element(self, "site_", self._named("site", name).id)

    def geom(self, name: str) -> "Element":
        """With `xpos` and `xmat`."""
        return Element(self, "geom_", self._named("geom", name).id)

    def joint(self, name: str) -> Joint:
        joint = self._named("joint", name)
        qpos, qvel = self.qpos[joint.qposadr[0] :], self.qvel[joint.dofadr[0] :]
        return Joint(qpos[: len(joint.qpos0)], qvel[: len(joint.damping)])

    def sensor(self, name: str) -> Sensor:
        sensor = self._named("sensor", name)
        return Sensor(self.sensordata[sensor.adr[0] :][: sensor.dim[0]])

    def _named(self, kind: str, name: str) -> Any:
        try:
            return getattr(self.model, kind)(name)
        except KeyError as error:
            raise InputError(f"the model has no such {kind}. {error.args[0]}") from None


class Element:
    """One body, site or geom."""

    def __init__(self, data: RobotData, prefix: str, index: int) -> None:
        self._data, self._prefix, self._index = data, prefix, index

    def __getattr__(self, name: str) -> Array:
        return getattr(self._data, self._prefix + name)[self._index]
