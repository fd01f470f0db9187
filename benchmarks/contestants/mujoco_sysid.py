"""`mujoco.sysid` on HalfCheetah's logs, for benchmarks/calibration.py.

It fits open loop from known states, so the log is cut into segments that start at recorded states.
All segments go to `model_residual` at once, which compiles the model once for them and is much
faster than the top-level `residual`. The benchmark reports every one of the `SETTINGS`.
"""

import contextlib
import itertools
import warnings
from importlib.resources import files

import mujoco
import numpy as np
from mujoco import sysid

SUBSTEPS = 5
# The steps in a segment; the optimiser, MuJoCo's own or SciPy's with a robust loss; and the step of
# the finite differences, which is the default one or is wide enough to smooth over contacts.
SETTINGS = tuple(itertools.product((1, 3, 10), ("mujoco", "soft_l1"), (1.5e-8, 0.01)))


def fit(log, names, steps, optimiser, difference):
    """The factors `names` (of gravity, friction and damping), fitted as logarithms."""
    xml = files("gymnasium").joinpath("envs/mujoco/assets/half_cheetah.xml").read_text()
    with warnings.catch_warnings(action="ignore"):
        stock = mujoco.MjSpec.from_string(xml).compile()
    spread = log.observations.std(axis=0)

    def build(parameters):
        model = stock.__copy__()
        factors = {name: np.exp(parameters[name].value[0]) for name in names}
        model.opt.gravity *= factors["gravity"]
        model.geom_friction *= factors["friction"]
        model.dof_damping *= factors["damping"]
        return model

    times, segments = np.arange(steps * SUBSTEPS + 1) * stock.opt.timestep, []
    for row in range(0, len(log) - steps + 1, steps):
        state = np.concatenate([[0], log.observations[row]])  # x is not observed, and has no effect
        controls = log.actions[row : row + steps].repeat(SUBSTEPS, axis=0)
        segments.append(
            sysid.SystemTrajectory(
                model=stock,
                control=sysid.TimeSeries(times, np.vstack([controls, controls[-1]])),
                sensordata=sysid.TimeSeries(
                    times[SUBSTEPS::SUBSTEPS], log.observations[row + 1 : row + steps + 1]
                ),
                initial_state=sysid.create_initial_state(stock, *np.split(state, 2)),
                state=None,
            )
        )

    def errors(parameters, predicted, measured, model, return_all, state):
        observed = state[SUBSTEPS - 1 :: SUBSTEPS, 2:]  # without the time and x
        return ((observed - measured.data) / spread).ravel(), measured, measured

    def residual(x, parameters):
        found = sysid.model_residual(
            x, parameters, build, segments, errors, n_threads=1, resample_true=False
        )
        return [found[0]], [], []

    start = sysid.ParameterDict()
    for name in names:
        start.add(sysid.Parameter(name, 0.0, np.log(0.05), np.log(20)))
    options = {"max_iters": 20, "verbose": False, "xtol": 1e-4}
    if optimiser == "mujoco":
        options |= {"optimizer": "mujoco", "eps": difference}
    else:
        options |= {"optimizer": "scipy_parallel_fd", "diff_step": difference, "ftol": 1e-4}
        options |= {"loss": optimiser, "f_scale": 0.05}
    with contextlib.redirect_stdout(None):
        best, _ = sysid.optimize(start, residual, **options)
    return {name: float(np.exp(best[name].value[0])) for name in names}
