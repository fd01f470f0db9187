"""How the command reads its words, and what it says of wrong ones. All in this process."""

import json
import re
import sys
from pathlib import Path

import pytest
from probes import random_policy

import polyspan as ps
from polyspan.cli import main
from polyspan.cli.words import pairs, whole_number

MODULE = """
import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv

class Leaky(PendulumEnv):
    def __init__(self, size=1, leak=0):
        super().__init__()
        self.size, self.leak = size + 1, leak

    def step(self, action):
        return super().step(action - self.leak)

gym.register("Leaky-v0", Leaky, max_episode_steps=3)
"""


@pytest.fixture
def polyspan(tmp_path, monkeypatch):
    """Run the command, and return the message that it exits with."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr("warnings.formatwarning", lambda *_: "")
    for name in ("use_compile_cache", "gc.set_threshold", "atexit.register"):
        monkeypatch.setattr(f"polyspan.cli.main.{name}", lambda *_: None)
    random_policy("Pendulum-v1").save("p")

    def run(words):
        monkeypatch.setattr(sys, "argv", ["polyspan", *words.split()])
        try:
            return main.main()
        except SystemExit as ending:
            return ending.code

    return run


def test_whole_numbers_are_read_exactly():
    for text in ("1000000", "1_000_000", "1,000,000", "1e6", "1e+06", "1000k", "1M", "1m", "1.0M"):
        assert whole_number(text) == 1_000_000
    assert [*map(whole_number, ("100k", "1.1K", "2M", "-3"))] == [100_000, 1100, 2_000_000, -3]
    assert whole_number(str(2**63 - 1)) == 2**63 - 1
    for text in ("", "k", "1,5M", "0,500", "1,00", "1.5", "1.2.3", "1/1", "inf", "1e999999999"):
        with pytest.raises(ps.PolyspanError, match="whole number"):
            whole_number(text)


def test_flags_take_those_numbers_in_any_spelling(polyspan, capsys):
    assert (
        polyspan("evaluate p Pendulum-v1 --Episodes 0.002k --num_envs=1e0 --seed 1,000 --json")
        is None
    )
    expected = ps.evaluate("p", "Pendulum-v1", 2, seed=1000, num_envs=1).returns.tolist()
    assert json.loads(capsys.readouterr().out)["returns"] == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train Pendulum-v1 --stepz 3", "unknown flag '--stepz' (did you mean '--steps'?)"),
        ("adapt p --varaint=moon", "did you mean '--variant'"),
        ("trial tell rig --faild", "did you mean '--failed'"),
        ("train Pendulum-v1 --steps 1,5M", "20k or 2M, not '1,5M'"),
        ("study Pendulum-v1 --steps lots", "not 'lots'"),
        ("evaluate p Pendulum-v1 --kwargs leak=0,2", "leak=0,2 is neither a number nor a list"),
        (
            "evaluate p unparsed:X-v0",
            "cannot import unparsed: invalid syntax (unparsed.py, line 1)",
        ),
    ],
)
def test_a_wrong_word_gives_one_line(polyspan, capsys, words, message):
    Path("unparsed.py").write_text("class = 1")
    error = polyspan(words)
    assert message in error and "\n" not in error and not capsys.readouterr().err


def test_commas_are_fine_in_a_list_and_in_text():
    assert pairs([["a=[0,2]", 'b="0,2"', "c=x,y"]]) == {"a": [0, 2], "b": "0,2", "c": "x,y"}


@pytest.mark.parametrize(
    ("words", "file", "function"),
    [
        ("leaky:Leaky-v0 --kwargs size=big", "leaky.py", "__init__"),
        ("leaky:Leaky-v0 --kwargs leak=much", "leaky.py", "step"),
        ("Pendulum-v1 --kwargs g=much", "pendulum.py", "step"),
    ],
)
def test_an_environment_that_raises_shows_only_its_own_frames(polyspan, words, file, function):
    Path("leaky.py").write_text(MODULE)
    error = polyspan(f"evaluate p {words}")
    [(path, name)] = re.findall(r'File "(.*)", line \d+, in (.*)', error)
    assert (Path(path).name, name) == (file, function) and "Error: " in error.splitlines()[-1]


def test_our_own_fault_keeps_its_whole_traceback(polyspan, monkeypatch):
    monkeypatch.setattr("polyspan.adaptation.running.run_episodes", None)
    with pytest.raises(TypeError, match="not callable"):
        polyspan("evaluate p Pendulum-v1")
