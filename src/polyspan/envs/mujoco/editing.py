"""The one place where parameters change a compiled model."""

import copy
from collections.abc import Mapping
from operator import attrgetter

import mujoco

from polyspan.arrays import Array
from polyspan.envs.family import Parameter
from polyspan.envs.mujoco.family import UnsoundModelError
from polyspan.envs.mujoco.parameters import model_edits
from polyspan.envs.mujoco.parts import Parts

PART_FIELDS = ("geom_size", "body_mass", "body_inertia", "body_ipos", "body_iquat")
# MuJoCo prints a warning, and appends it to MUJOCO_LOG.TXT, only while its counter is at zero.
# Counting from one keeps it quiet with no change to the process's log handler.
NO_WARNINGS = 1


def model_field(model: mujoco.MjModel, name: str) -> Array:
    return attrgetter(name)(model)


class Editor:
    """Sets the parameters of a model or its copies. It starts from the stock values each time."""

    def __init__(self, model: mujoco.MjModel, name: str, parts: Parts | None = None) -> None:
        self.name, self.parts, self.scratch = name, parts, mujoco.MjData(model)
        self.edits = model_edits(model, parts.geoms if parts else ())
        self.parameters = {name: edit.parameter for name, edit in self.edits.items()}
        fields = {target.field for edit in self.edits.values() for target in edit.targets}
        self.stock = {f: model_field(model, f).copy() for f in sorted(fields.union(PART_FIELDS))}

    def changed(self, model: mujoco.MjModel, values: Mapping[str, float]) -> mujoco.MjModel:
        """A copy of `model` with `values`."""
        self.apply(model := copy.copy(model), values)
        return model

    def apply(self, model: mujoco.MjModel, values: Mapping[str, float]) -> None:
        """Give `model` these values, and its stock value for every other parameter."""
        fields = {name: model_field(model, name) for name in self.stock}
        for name, stock in self.stock.items():
            fields[name][:] = stock
        # In the order of the model's parameters, so that rounding does not depend on the caller's.
        changes = {
            name: float(values[name])
            for name, parameter in self.parameters.items()
            if values.get(name, parameter.stock) != parameter.stock
        }
        if self.parts and (grown := {p: changes[p] for p in self.parts.geoms if p in changes}):
            self.parts.apply(model, grown)
        for name, value in changes.items():  # a field's multipliers come before its offsets
            _, parameter, targets = self.edits[name]
            for field, where, unsigned in targets:
                if parameter.stock:
                    fields[field][where] *= abs(value) if unsigned else value
                else:
                    fields[field][where] += value
        if reason := self._derive_constants(model):
            written = (
                f"{name} ×{value:g}" if self.parameters[name].stock else f"{name} {value:+g}"
                for name, value in changes.items()
            )
            raise UnsoundModelError(
                f"MuJoCo cannot build {self.name} with {', '.join(written)}: {reason}"
            )

    def untouched_parameters(self, model: mujoco.MjModel) -> dict[str, Parameter]:
        """The parameters whose entries of `model` are all at their stock values."""
        kept = {name: model_field(model, name) == stock for name, stock in self.stock.items()}
        return {
            name: edit.parameter
            for name, edit in self.edits.items()
            if all(kept[target.field][target.where].all() for target in edit.targets)
        }

    def _derive_constants(self, model: mujoco.MjModel) -> str | None:
        """Let MuJoCo compute what follows from the edits, or say why the model is unsound."""
        massive = self.stock["body_inertia"] >= mujoco.mjMINVAL
        if not (model.body_inertia[massive] >= mujoco.mjMINVAL).all():
            return "a body would have next to no inertia"
        low, high = model.jnt_range.T
        if (low > high)[model.jnt_limited.astype(bool)].any():
            return "a joint's limits would cross"
        counts = self.scratch.warning.number
        counts[:] = NO_WARNINGS
        try:
            mujoco.mj_setConst(model, self.scratch)
        except mujoco.FatalError as error:
            return str(error)
        return "its inertia matrix would be singular" if counts.max() > NO_WARNINGS else None
