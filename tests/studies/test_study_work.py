"""The work of single jobs, in this process."""

import threading
from dataclasses import replace

import lab
import numpy as np
import pytest
from jax import monitoring

import polyspan as ps
from polyspan.policy.network import Actor, Layer
from polyspan.policy.policy import Policy
from polyspan.studies.cluster import runtime_env
from polyspan.studies.compile_lock import COMPILING, compiling_in_turn
from polyspan.studies.work import side_by_side
from polyspan.studies.work.adapters import Searching
from polyspan.studies.work.random_policy import Uniform
from polyspan.studies.work.scoring import Scoring

pytestmark = pytest.mark.filterwarnings("ignore::polyspan.SearchWarning")


class Cart(ps.Equations):
    """The action should cancel a wind."""

    factors = {"wind": "the wind"}
    observation_space = action_space = ps.Space.box([-5], [5])
    limit, start_spread = 5, (0.1,)

    def step(self, xp, state, action, factors):
        state = 0.5 * state + 0.3 * (action - factors["wind"])
        return state, -(state[0] ** 2), xp.zeros(state.shape[1], bool)


def line_of_policies(task):
    """Two anchors that push to either side."""
    blank = vars(Uniform.on(task)).copy()
    inputs = blank["actor"].layers[0].weight.shape[2]
    layer = Layer(np.full((2, 1, inputs), -0.05, np.float32), np.float32([[-0.2], [0.6]]))
    blank |= {"actor": Actor((layer,), np.zeros((2, 1), np.float32))}
    return Policy(**blank | {"domain": ps.Simplex(2), "point": np.array([0.75, 0.25])})


@pytest.mark.parametrize("sample", [False, True])
@pytest.mark.parametrize("most_envs", [8, 2048])
def test_searches_side_by_side_give_what_each_gives_alone(monkeypatch, sample, most_envs):
    monkeypatch.setattr(side_by_side, "MOST_ENVS", most_envs)
    noisy = ps.task(Cart(), wind=2, faults=[ps.NoisySensors(0.5)])
    variants = {"calm": ps.task(Cart(), wind=0.1), "noisy": noisy, "gale": ps.task(Cart(), wind=3)}
    policy, how = line_of_policies(noisy), {"seed": 3, "sample": sample}
    result, _ = Scoring(variants, 3, 4, sample, Searching(ps.Bayes()), 6, (1, 6, 12)).run(policy)
    for name, variant in variants.items():
        found = [ps.adapt(policy, variant, trials, **how) for trials in (1, 6, 12)]
        scores = [ps.evaluate(each.policy, variant, 4, **how) for each in found]
        assert result[name]["curve"] == pytest.approx([each.mean for each in scores], rel=1e-4)
        assert result[name]["returns"] == pytest.approx(scores[1].returns, rel=1e-4)
        assert (result[name]["trials"], result[name]["trial_steps"]) == (6, 6 * Cart.limit)
    assert result["gale"]["curve"][2] > result["gale"]["curve"][0]


def test_variants_and_the_curve_add_no_episodes_in_sequence(monkeypatch):
    def count(*arguments, **options):
        runs.append(len(arguments[2]))
        return run_episodes(*arguments, **options)

    runs, run_episodes = [], side_by_side.run_episodes
    monkeypatch.setattr(side_by_side, "run_episodes", count)
    cart = ps.task(Cart())
    variants = {str(wind): ps.task(cart, wind=wind) for wind in (0.1, 0.5, 2, 3)}
    Scoring(variants, 0, 4, False, Searching(ps.Bayes()), 4, (1, 2, 4, 8)).run(
        line_of_policies(cart)
    )
    assert len(runs) <= 8 + 1  # the longest search, and the scoring
    assert runs[0] == len(variants)  # all of a variant's searches begin with the same trial


def test_each_episode_on_a_training_task_that_varies_has_a_new_system():
    task = ps.task(lab.Dial, kwargs={"target": ps.Range(-1, 1)})
    policy = line_of_policies(ps.task(lab.Dial))
    layers = tuple(each._replace(weight=0 * each.weight) for each in policy.actor.layers)
    blind = replace(policy, actor=policy.actor._replace(layers=layers))
    result, _ = Scoring({"task": task}, 0, 20, False).run(blind)
    assert len(set(result["task"]["returns"])) == 20


def test_a_second_worker_waits_for_the_first_to_compile(tmp_path):
    def second():
        monitoring.record_scalar(COMPILING, 0)
        events.append("the second goes on")

    events = []
    with compiling_in_turn("program", tmp_path):
        monitoring.record_scalar(COMPILING, 0)
        (thread := threading.Thread(target=second)).start()
        thread.join(0.2)
        events.append("the first has compiled")
        monitoring.record_event_duration_secs(COMPILING, 0)
        thread.join()
    assert events == ["the first has compiled", "the second goes on"]


def test_jax_still_reports_the_event_that_workers_wait_on():
    import jax

    def listen(event, *_, **__):
        events.append(event)

    events = []
    monitoring.register_scalar_listener(listen)
    monitoring.register_event_duration_secs_listener(listen)
    jax.jit(lambda x: x + 1)(np.ones(1))
    monitoring.unregister_scalar_listener(listen)
    monitoring.unregister_event_duration_listener(listen)
    assert events.count(COMPILING) == 2


def test_a_compiled_extension_reaches_ray_in_a_folder(tmp_path):
    for folder in ("package", "scratch"):
        (tmp_path / folder).mkdir()
    for file in ("script.py", "fast.abi3.so"):
        (tmp_path / file).write_text(file)
    modules = [tmp_path / name for name in ("package", "script.py", "fast.abi3.so")]
    runtime = runtime_env(modules, tmp_path / "scratch")
    assert runtime["py_modules"] == [str(path) for path in modules[:2]]
    assert runtime["working_dir"] == str(tmp_path / "scratch")
    assert (tmp_path / "scratch/fast.abi3.so").read_text() == "fast.abi3.so"
