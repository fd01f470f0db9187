"""Calibrating finds known answers, and says so when it cannot."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import polyspan as ps
from polyspan.errors import TooFewSteps

WIDE = ps.Range(0.05, 20)
SAMPLE = Path(__file__).parent / "samples" / "calibration-1.json"


def recorded(task, steps=200, seed=0, size=1.0):
    """Episodes of random actions, each held for three steps, until there are so many steps."""
    env, logs = ps.task(task).make(), []
    env.action_space.seed(seed)
    while steps > 0:
        observations, actions, rewards = [env.reset(seed=1000 * seed + len(logs))[0]], [], []
        for t in range(steps):
            if t % 3 == 0:
                action = env.action_space.sample()
            actions.append(size * action if np.ndim(action) else action)
            observation, reward, terminated, truncated, _ = env.step(actions[-1])
            observations.append(observation)
            rewards.append(reward)
            if terminated or truncated:
                break
        logs.append(ps.Recording(observations, actions, rewards))
        steps -= len(actions)
    env.close()
    return logs


def with_noise(logs, seed=0, share=0.05):
    rng, spread = np.random.default_rng(seed), np.vstack([r.observations for r in logs]).std(axis=0)
    noise = [share * spread * rng.standard_normal(r.observations.shape) for r in logs]
    return [replace(r, observations=r.observations + n) for r, n in zip(logs, noise, strict=True)]


def changed(env, **values):
    return ps.task(env).at(values)


@pytest.fixture(scope="module")
def heavy():
    return recorded(changed("Pendulum-v1", mass=1.5, delay=2))


@pytest.fixture(scope="module")
def fit(heavy):
    return ps.calibrate("Pendulum-v1", heavy)


@pytest.mark.parametrize(
    ("env", "values"),
    [
        ("Pendulum-v1", {}),
        ("Pendulum-v1", {"length": 0.4}),
        ("Pendulum-v1", {"gravity": 15}),
        ("Pendulum-v1", {"gain": -1, "delay": 5}),
        ("Pendulum-v1", {"bias": 0.1}),
        ("CartPole-v1", {"pole_length": 0.06, "delay": 1}),
        ("Acrobot-v1", {"inertia": 0.2, "torque": 4}),
    ],
    ids=str,
)
def test_only_what_changed_moves(env, values):
    fit = ps.calibrate(env, recorded(changed(env, **values)))
    assert (fit.verdict, fit.changed, fit.mistake) == ("good", bool(values), None)
    assert {name: fit.values[name] for name in fit.moved} == pytest.approx(values, rel=1e-3)
    assert all(fit.values[name] == fit.stock[name] for name in fit.values.keys() - values.keys())
    assert fit.delay == values.get("delay", 0)
    assert fit.error_after < 1e-4


def test_a_motor_that_is_weaker_one_way_is_fitted():
    fault = {"name": "bent-actuators", "slope": 0.5, "below": True}
    (log,) = recorded(ps.task("Pendulum-v1", faults=[fault]))
    assert ps.task("Pendulum-v1", faults=[fault]).faults[0].drive(np.array([[-1, 1]])).tolist() == [
        [-0.5, 1]
    ]
    fit = ps.calibrate("Pendulum-v1", log)
    assert (fit.verdict, fit.moved) == ("good", ("slope.below.0",))
    assert (fit.stock["slope.below.0"], fit.values["slope.below.0"]) == (1, pytest.approx(0.5))
    assert recorded(fit.randomised(0))[0].observations == pytest.approx(log.observations, abs=1e-3)


def test_the_fitted_task_repeats_the_recording(fit, heavy):
    assert recorded(fit.task)[0].observations == pytest.approx(heavy[0].observations, abs=1e-3)
    assert fit.error_before > 0.05


def test_intervals_cover_the_truth_and_are_no_wider_than_needed():
    logs, unknown = recorded(changed("Pendulum-v1", mass=1.5)), ps.task("Pendulum-v1", mass=WIDE)
    fits = [ps.calibrate(unknown, with_noise(logs, seed)) for seed in range(10)]
    values = np.array([fit.values["mass"] for fit in fits])
    low, high = np.transpose([fit.intervals["mass"] for fit in fits])
    assert values.mean() == pytest.approx(1.5, rel=0.02)
    assert ((low < 1.5) & (high > 1.5)).sum() >= 8
    assert (high - low).mean() < 2 * 3.92 * values.std(ddof=1)
    assert {fit.verdict for fit in fits} == {"good"}


def test_noise_and_dropout_are_measured_and_reach_the_task():
    faults = [ps.NoisySensors(0.1, (2,)), {"name": "dropped-sensors", "probability": 0.1}]
    fit = ps.calibrate("Pendulum-v1", recorded(ps.task("Pendulum-v1", mass=2, faults=faults), 600))
    assert fit.values["mass"] == pytest.approx(2, rel=0.03)
    assert fit.noise[2] == pytest.approx(0.1, rel=0.15)
    assert max(fit.noise[:2]) < 0.01
    assert fit.dropout == pytest.approx(0.1, abs=0.025)
    assert [type(fault).__name__ for fault in fit.task.faults] == ["NoisySensors", "DroppedSensors"]


def test_the_state_behind_a_dead_sensor_is_solved_for():
    real = ps.task("Pendulum-v1", length=0.7, faults=[ps.DeadSensors((2,))])
    fit = ps.calibrate("Pendulum-v1", recorded(real))
    assert (fit.verdict, fit.moved, fit.dead_sensors) == ("good", ("length",), (2,))
    assert fit.values["length"] == pytest.approx(0.7, rel=1e-3)
    assert fit.task.faults == (ps.DeadSensors((2,)),)


class Spring(ps.Equations):
    """Only its position is seen."""

    factors = {"stiffness": "4 N/m", "drag": "0.5 N s/m", "paint": "nothing that moves"}
    observation_space = ps.Space.box([-9], [9], np.float64)
    action_space = ps.Space.box([-1], [1])
    limit = 200
    start_spread = (1.0, 1.0)

    def step(self, xp, state, action, factors):
        x, v = state
        v = v + 0.1 * (action[0] - 4 * factors["stiffness"] * x - 0.5 * factors["drag"] * v)
        return xp.asarray([x + 0.1 * v, v]), -(x**2), xp.zeros(x.shape, bool)

    def observe(self, xp, state):
        return state[:1]


def test_a_hidden_state_is_solved_for_and_an_idle_parameter_is_undetermined():
    logs = with_noise(recorded(ps.task(Spring, stiffness=2.5, drag=3)), share=0.02)
    fit = ps.calibrate(ps.task(Spring, stiffness=WIDE, drag=WIDE, paint=WIDE), logs)
    assert fit.values == pytest.approx({"stiffness": 2.5, "drag": 3, "paint": 1}, rel=0.05)
    assert (fit.undetermined, fit.needs_excitation) == (("paint",), ())
    assert fit.intervals["paint"] == pytest.approx((0.05, 20))


class Oven(ps.Equations):
    """Its heat flow is hidden, and follows the power with a lag."""

    factors = {"power": "1", "loss": "0.05", "lag": "4 s"}
    observation_space = ps.Space.box([-500], [500])
    action_space = ps.Space.box([0], [100])
    limit = 100
    start_spread = (10.0, 0.0)

    def step(self, xp, state, action, factors):
        heat, flow = state
        flow = flow + (0.04 * factors["power"] * action[0] - flow) / (1 + 3 * factors["lag"])
        heat = heat + flow - 0.05 * factors["loss"] * (heat + 25)
        return xp.asarray([heat, flow]), -xp.abs(heat), xp.zeros(heat.shape, bool)

    def observe(self, xp, state):
        return state[:1]


def test_a_longer_delay_does_not_stand_in_for_a_lag():
    truth = {"power": 0.7, "loss": 1.3, "lag": 2, "delay": 2}
    fit = ps.calibrate(Oven, recorded(changed(Oven, **truth), 300))
    assert {name: fit.values[name] for name in fit.moved} == pytest.approx(truth, rel=0.01)


def test_a_delay_that_the_ranges_leave_out_is_fitted_unless_it_was_fixed(heavy):
    unknown = ps.task("Pendulum-v1", mass=WIDE)
    fit = ps.calibrate(unknown, heavy)
    assert (fit.verdict, fit.values) == ("good", pytest.approx({"mass": 1.5, "delay": 2}, rel=1e-4))
    assert "no range for a delay" in str(fit)
    assert ps.Calibration.from_json(fit.to_json(), unknown).task == fit.task
    assert ps.calibrate(unknown, heavy, start=fit).delay == 2
    fixed = ps.calibrate(unknown.at({"delay": 0}), heavy)
    assert (fixed.delay, "2 rows too early" in fixed.mistake) == (0, True)


def test_parameters_that_act_only_together_are_undetermined_and_are_not_drawn_apart():
    unknown = ps.task("CartPole-v1", force=WIDE, cart_mass=WIDE, pole_mass=WIDE, gravity=WIDE)
    fit = ps.calibrate(unknown, recorded(changed("CartPole-v1", force=2)))
    assert set(fit.undetermined) == {"force", "cart_mass", "pole_mass"}
    assert fit.values["force"] / fit.values["cart_mass"] == pytest.approx(2, rel=1e-3)
    assert all(each.high / each.low < 1.05 for each in fit.randomised().ranges.values())


def test_a_log_without_actions_asks_for_excitation():
    fit = ps.calibrate(ps.task("Pendulum-v1", mass=WIDE), recorded("Pendulum-v1", size=0.0))
    assert (fit.verdict, fit.undetermined, fit.needs_excitation) == ("partial", *[("mass",)] * 2)


def test_a_value_beyond_its_range_sits_on_the_bound_and_is_not_good():
    fit = ps.calibrate(
        ps.task("Pendulum-v1", length=(0.8, 2)), recorded(changed("Pendulum-v1", length=0.7))
    )
    assert (fit.at_bound, fit.values["length"]) == (("length",), pytest.approx(0.8))
    assert fit.verdict == "partial"
    assert fit.noise_error < fit.error_after / 2
    assert fit.randomised().ranges["length"].high > 0.83


def test_rewards_that_differ_spoil_the_verdict(heavy):
    fit = ps.calibrate("Pendulum-v1", replace(heavy[0], rewards=2 * heavy[0].rewards))
    assert (fit.verdict, fit.reward_error) == ("partial", pytest.approx(0.5, abs=1e-3))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda o, a: (o[:, [1, 0, 2, 3]], a), "observations 0 and 1 seem to be swapped"),
        (lambda o, a: (o * [1, 1, 180 / np.pi, 180 / np.pi], a), "2, 3 seem to be in degrees"),
        (lambda o, a: (o * [1000, 1, 1, 1], a), "0 seems to be 1,000 times too large"),
        (lambda o, a: (o[1:], a[:-1]), "shifted a row too late"),
        (lambda o, a: (o, 1 - a), "action 0 seems to be reversed"),
    ],
)
def test_a_mistake_in_the_logs_is_named(spoil, words):
    logs = recorded(changed("CartPole-v1", pole_length=1.5))
    spoilt = [ps.Recording(*spoil(r.observations, r.actions)) for r in logs if len(r) > 2]
    fit = ps.calibrate("CartPole-v1", spoilt)
    assert fit.verdict == "unexplained"
    assert words in fit.mistake
    assert words in str(fit)


def test_random_numbers_are_not_explained():
    rng = np.random.default_rng(0)
    log = ps.Recording(rng.uniform(-1, 1, (200, 3)), rng.uniform(-1, 1, (200, 1)))
    fit = ps.calibrate("Pendulum-v1", log)
    assert (fit.verdict, fit.mistake, fit.changed) == ("unexplained", None, True)


def test_actions_after_a_gap_are_not_taken_for_a_reset(heavy):
    log = heavy[0]
    cut = [slice(first, first + 40) for first in range(10, 200, 50)]
    parts = [ps.Recording(log.observations[c], log.actions[c], from_reset=False) for c in cut]
    fit = ps.calibrate("Pendulum-v1", parts)
    assert (fit.verdict, fit.delay, fit.error_after < 1e-4) == ("good", 2, True)


def test_prediction_errors_show_a_change(fit, heavy):
    (other,) = recorded(changed("Pendulum-v1", mass=1.5, gravity=1.3, delay=2))
    assert fit.prediction_errors(heavy[0]).shape == (200,)
    assert fit.prediction_errors(heavy[0]).max() < 1e-5 < np.median(fit.prediction_errors(other))


def test_a_clean_fit_is_randomised_narrowly(fit):
    (name, narrow), *others = fit.randomised().ranges.items()
    assert (name, others) == ("mass", [])
    assert 1.47 < narrow.low < 1.5 < narrow.high < 1.53
    assert fit.randomised(3).ranges["mass"].high > narrow.high
    assert fit.randomised(0) == fit.task


def test_an_earlier_fit_is_only_a_start(fit):
    again = ps.calibrate("Pendulum-v1", recorded(changed("Pendulum-v1", gravity=0.5)), start=fit)
    assert (again.moved, again.values["gravity"]) == (("gravity",), pytest.approx(0.5, rel=1e-4))


def test_a_saved_fit_loads_whole(fit, heavy, tmp_path):
    assert {path.name for path in fit.save(tmp_path).iterdir()} == {
        "calibration.json",
        "report.html",
    }
    loaded = ps.Calibration.load(tmp_path, "Pendulum-v1")
    assert (loaded, loaded.task, str(loaded)) == (fit, fit.task, str(fit))
    assert pickle.loads(pickle.dumps(fit)) == fit
    assert loaded.randomised() == fit.randomised()
    assert loaded.prediction_errors(heavy[0]) == pytest.approx(fit.prediction_errors(heavy[0]))
    with pytest.raises(ps.InputError, match="other parameters or sensors"):
        ps.Calibration.load(tmp_path, "CartPole-v1")


def test_the_stored_sample_loads_and_damage_is_refused():
    record = json.loads(SAMPLE.read_text())
    fit = ps.Calibration.from_json(record, "Pendulum-v1")
    assert (fit.task.factors, fit.delay) == ({"mass": pytest.approx(1.5)}, 2)
    with pytest.raises(ps.InputError, match="format version 2"):
        ps.Calibration.from_json(record | {"version": 2}, "Pendulum-v1")
    for key in record:
        with pytest.raises(ps.InputError):
            ps.Calibration.from_json(record | {key: [[]]}, "Pendulum-v1")


def test_what_cannot_be_fitted_is_refused(heavy):
    with pytest.raises(TooFewSteps, match="3 whole steps"):
        ps.calibrate("Pendulum-v1", recorded("Pendulum-v1", 3))
    with pytest.raises(ps.InputError, match="every observation in the logs is zero"):
        ps.calibrate("Pendulum-v1", ps.Recording(np.zeros((50, 3)), np.ones(50)))
    with pytest.raises(ps.InputError, match="holds 1e\\+200"):
        ps.calibrate("Pendulum-v1", ps.Recording(np.full((50, 3), 1e200), np.ones(50)))
    with pytest.raises(ps.InputError, match="draws its systems from rng"):
        ps.calibrate(lambda rng: gym.make("Pendulum-v1"), heavy)
    with pytest.raises(ps.InputError, match="vector environment"):
        ps.calibrate(gym.make_vec("Pendulum-v1", 2), heavy)


class Tank(gym.Env):
    """Its flow is hidden, and its start cannot be set."""

    observation_space = gym.spaces.Box(0, 9, (1,), np.float64)
    action_space = gym.spaces.Box(0, 1, (1,), np.float64)

    def __init__(self, leak=0.1, lag=0.5):
        self.leak, self.lag = leak, lag

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.flow, self.age = self.np_random.uniform(1, 2.5), 0.0, 0
        return np.array([self.level]), {}

    def step(self, action):
        self.flow += (1 - self.lag) * (0.4 * action[0] - self.flow)
        self.level = max(self.level + self.flow - self.leak * self.level**0.5, 0)
        self.age += 1
        return np.array([self.level]), -self.level, False, self.age >= 100, {}


def test_a_simulator_with_only_reset_and_step_is_fitted():
    ranges = {"leak": ps.Range(0.02, 0.5), "lag": ps.Range(0, 0.95)}
    unknown = ps.task(Tank, kwargs=ranges, faults=[ps.DelayedActuators(ps.Range(0, 3))])
    truth = {"leak": 0.17, "lag": 0.75, "delay": 2}
    fit = ps.calibrate(unknown, recorded(unknown.at(truth | {"noise": 0.01}), 300))
    assert (fit.verdict, fit.stock) == ("good", {"leak": 0.1, "lag": 0.5, "delay": 0})
    assert fit.values == pytest.approx(truth, rel=0.02)
    assert fit.noise == pytest.approx((0.01,), rel=0.2)
    assert fit.task.kwargs == {name: fit.values[name] for name in ranges}


def test_an_environment_object_gets_the_faults():
    fit = ps.calibrate(Tank(), recorded(changed(Tank, gain=0.6, delay=1), 300))
    assert (fit.verdict, fit.moved, fit.delay) == ("good", ("delay", "gain"), 1)
    assert fit.values["gain"] == pytest.approx(0.6, rel=0.01)


class Arm(ps.Robot):
    model = """<mujoco><option timestep="0.01"/><worldbody><body name="upper">
    <joint name="shoulder" axis="0 1 0" damping="0.1"/>
    <geom fromto="0 0 0 0 0 -.3" type="capsule" size=".03"/>
    <body name="lower" pos="0 0 -.3"><joint name="elbow" axis="0 1 0" damping="0.05"/>
    <geom fromto="0 0 0 0 0 -.3" type="capsule" size=".03"/></body></body></worldbody><actuator>
    <motor name="shoulder" joint="shoulder" ctrlrange="-2 2"/>
    <motor name="elbow" joint="elbow" ctrlrange="-1 1"/></actuator></mujoco>"""
    substeps = 2

    def reward(self, data, action):
        return -(data.qpos**2).sum(axis=0)


def test_a_robot_is_fitted_and_its_model_is_saved(tmp_path):
    import mujoco

    truth = {"mass.lower": 2.5, "motor.elbow": -1}
    fit = ps.calibrate(Arm, recorded(changed(Arm, **truth)))
    assert {name: fit.values[name] for name in fit.moved} == pytest.approx(truth, rel=1e-4)
    model = mujoco.MjModel.from_xml_path(str(fit.save(tmp_path) / "model.xml"))
    assert model.body("lower").mass == pytest.approx(2.5 * model.body("upper").mass, rel=1e-3)


def test_a_change_that_shows_only_in_contacts_is_not_called_good_when_it_is_missed():
    logs = recorded(changed("HalfCheetah-v5", friction=0.5), 100)
    assert ps.calibrate(ps.task("HalfCheetah-v5", gravity=WIDE), logs).verdict == "partial"
    fit = ps.calibrate(ps.task("HalfCheetah-v5", friction=WIDE), logs)
    assert (fit.verdict, fit.values["friction"]) == ("good", pytest.approx(0.5, rel=1e-4))


@pytest.mark.slow
def test_noise_among_contacts_does_not_stall_the_fit():
    logs = with_noise(recorded(changed("HalfCheetah-v5", gravity=1.3), 1000))
    fit = ps.calibrate(ps.task("HalfCheetah-v5", gravity=WIDE), logs)
    assert fit.values["gravity"] == pytest.approx(1.3, rel=0.02)


@pytest.mark.slow
def test_an_ant_with_dead_sensors_is_fitted():
    dead = (1, 3, 8, 12, 13, 17, 22)
    logs = recorded(ps.task("Ant-v5", gravity=0.7, faults=[ps.DeadSensors(dead)]), 600, size=0.4)
    fit = ps.calibrate(ps.task("Ant-v5", gravity=WIDE), logs)
    assert (fit.dead_sensors, fit.values["gravity"]) == (dead, pytest.approx(0.7, rel=0.03))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "values"),
    [
        ("HalfCheetah-v5", {"gravity": 0.1, "mass.bthigh": 3, "delay": 2}),
        ("Hopper-v5", {"thigh": 1.4}),
        ("Reacher-v5", {"armature": 2}),
    ],
    ids=str,
)
def test_the_default_set_finds_changes_to_mujoco(env, values):
    fit = ps.calibrate(env, recorded(changed(env, **values), 400, size=0.3))
    assert fit.verdict == "good"
    assert {name: fit.values[name] for name in fit.moved} == pytest.approx(values, rel=1e-3)


class Stage(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, stiffness=1.0):
        self.stiffness = stiffness

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 2)
        return self.state, {}

    def step(self, action):
        position, speed = self.state
        speed += 0.1 * (action[0] - self.stiffness * position - speed)
        self.state = np.array([position + 0.1 * speed, speed])
        return self.state, 0.0, False, False, {}


def test_a_poor_fit_with_no_ranges_asks_for_them_and_names_the_worst_column():
    [log] = recorded(ps.task(Stage, kwargs={"stiffness": 4.0}), 80)
    notes = " ".join(ps.calibrate(Stage, replace(log, observation_names=("x", "v"))).notes)
    assert "none has a range" in notes and ("(x)" in notes or "(v)" in notes)


class Pushed(Stage):
    """It starts at rest."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[1] = 0.0
        return self.state, {}


def test_an_unchanged_system_has_no_prediction_errors_at_rest_or_beyond_the_fitted_logs():
    unknown = ps.task(Pushed, kwargs={"stiffness": ps.Range(0.5, 2)})
    fit, env = ps.calibrate(unknown, recorded(Pushed, 60, size=0.01)), Pushed()
    env.reset()
    env.state = np.array([6.0, 0.0])
    observations = [env.state, *(env.step([0.0])[0] for _ in range(30))]
    assert np.nanmax(fit.prediction_errors(ps.Recording(observations, np.zeros(30)))) < 0.05


def test_a_pair_that_breaks_the_simulator_is_pointed_out():
    with pytest.raises((TypeError, ValueError), match=r"got stiffness as a pair.*ps\.Range"):
        ps.calibrate(ps.task(Stage, kwargs={"stiffness": (0.5, 3)}), recorded(Stage, 20))
