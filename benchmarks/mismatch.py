"""The mismatch set: systems that no setting of their simulator reproduces.

Each has a change that the fit can express, one that it cannot, and sensor noise. Half have a delay.
The fit has an actuator response of a few straight pieces, which comes near a dead zone or a
saturation, but not near the others.
`DEVELOPMENT` is for tuning, so that `SYSTEMS` need not be.
"""

from dataclasses import dataclass

import numpy as np

import polyspan as ps


@dataclass(frozen=True)
class DeadZone(ps.Fault):
    """Each actuator loses so much of its command, as to static friction in a gear."""

    width: float

    def drive(self, actions):
        return np.sign(actions) * np.maximum(np.abs(actions) - self.width, 0)


@dataclass(frozen=True)
class Saturation(ps.Fault):
    """The actuators level off smoothly towards `most`."""

    most: float

    def drive(self, actions):
        return self.most * np.tanh(actions / self.most)


@dataclass(frozen=True)
class Asymmetry(ps.Fault):
    """The actuators deliver only this share of a negative command."""

    share: float

    def drive(self, actions):
        return np.where(actions < 0, self.share * actions, actions)


@dataclass(frozen=True)
class Ripple(ps.Fault):
    """What the actuators deliver waves about the command, four times over its range."""

    size: float
    most: float

    def drive(self, actions):
        return actions + self.size * np.sin(4 * np.pi * actions / self.most)


@dataclass(frozen=True)
class Crosstalk(ps.Fault):
    """Each actuator also delivers this share of its neighbour's command."""

    share: float

    def drive(self, actions):
        return actions + self.share * np.roll(actions, 1, axis=0)


@dataclass(frozen=True)
class SensorGain(ps.Fault):
    """The last `count` sensors, which are velocities, read `gain` times too much."""

    gain: float
    count: int

    def sense(self, observations, noise):
        kept = len(observations) - self.count
        return np.concatenate([observations[:kept], self.gain * observations[kept:]])


def system(env, unexpressed, noise, delay, **factors):
    faults = [unexpressed, ps.NoisySensors(noise), *[ps.DelayedActuators(delay)] * bool(delay)]
    return ps.task(env, faults=faults, **factors)


SYSTEMS = {
    "HalfCheetah-v5": {
        "dead-zone": system("HalfCheetah-v5", DeadZone(0.15), 0.01, 0, torso=1.5),
        "saturation": system("HalfCheetah-v5", Saturation(0.9), 0.01, 1, friction=0.7),
        "crosstalk": system("HalfCheetah-v5", Crosstalk(0.15), 0.01, 0, gravity=0.7),
        "sensor-gain": system("HalfCheetah-v5", SensorGain(1.15, 6), 0.01, 1, damping=1.4),
    },
    "Pendulum-v1": {
        "dead-zone": system("Pendulum-v1", DeadZone(0.25), 0.02, 0, mass=1.4),
        "saturation": system("Pendulum-v1", Saturation(2.0), 0.02, 2, length=1.2),
        "ripple": system("Pendulum-v1", Ripple(0.3, 2.0), 0.02, 0, gravity=1.4),
        "sensor-gain": system("Pendulum-v1", SensorGain(1.15, 1), 0.02, 3, mass=0.8),
    },
}
HALF_CHEETAH, PENDULUM = SYSTEMS.values()  # the names that mismatch.toml reads
DEVELOPMENT = {
    "HalfCheetah-v5": {
        "dead-zone": system("HalfCheetah-v5", DeadZone(0.2), 0.015, 1, thigh=1.4),
        "asymmetry": system("HalfCheetah-v5", Asymmetry(0.6), 0.015, 0, gravity=1.2),
    },
    "Pendulum-v1": {
        "dead-zone": system("Pendulum-v1", DeadZone(0.35), 0.03, 2, length=1.1),
        "asymmetry": system("Pendulum-v1", Asymmetry(0.6), 0.01, 0, mass=1.3),
        "sensor-gain": system("Pendulum-v1", SensorGain(0.8, 1), 0.03, 1, length=1.3),
    },
}
