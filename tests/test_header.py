"""Exported C headers compile without a warning and act like the policy."""

import ctypes
import json
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from networks import (
    MOTORS,
    NETWORKS,
    SENSORS,
    acted,
    assert_within_the_bound,
    further_inputs,
    residual,
)
from policies import SPACES, assert_same_actions, box, built, episodes, leaf, parts

import polyspan as ps
from polyspan.policy.export import check_ending
from polyspan.policy.export.c_syntax import comment, identifier
from polyspan.policy.network import Actor, Layer
from polyspan.policy.normaliser import Normaliser

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror"]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
DOMAINS = [ps.Simplex(1), ps.Simplex(4), ps.Curve(4), ps.Vertices(3), ps.Cube(1), ps.Cube(3)]


def with_shared_weights(policy):
    """As the skill methods make it: only the first bias differs between the anchors."""
    first, last = policy.actor.layers
    layers = Layer(first.weight[:1], first.bias), Layer(last.weight[:1], last.bias[:1])
    return replace(policy, actor=policy.actor._replace(layers=layers))


def only_tanh():
    one = Layer(np.ones((1, 1, 1), np.float32), np.zeros((1, 1), np.float32))
    policy = built(box([-20], 20), box([-np.inf], np.inf), ps.Simplex(1))
    actor = Actor((one, one), policy.actor.log_std)
    return replace(policy, actor=actor, normaliser=Normaliser.identity(1))


AT_ONE_POINT = {
    **{name: built(space, space) for name, space in SPACES.items()},
    "linear": built(SENSORS, MOTORS, hidden=()),
    "wide": built(SENSORS, MOTORS, hidden=(64, 64)),
    "deep_relu": built(SENSORS, MOTORS, hidden=(7, 1, 18), activation="relu"),
    "one_step": built(SENSORS, SPACES["from_minus_one"], history=1),
    "four_steps": built(SENSORS, MOTORS, history=4),
    "nested_steps": built(SPACES["nested"], SPACES["nested"], history=2),
    "far_sensor": built(box([1e6], 1e6 + 1), MOTORS),
    "tanh": only_tanh(),
    **NETWORKS,
}
AT_ANY_POINT = {
    **{f"domain{i}": built(SENSORS, MOTORS, domain) for i, domain in enumerate(DOMAINS)},
    "shared": with_shared_weights(built(SENSORS, MOTORS)),
    "steps_anywhere": built(SENSORS, MOTORS, ps.Curve(3), history=2, activation="relu"),
    **{f"{name}_anywhere": NETWORKS[name] for name in ("everything", "residual", "channels_last")},
}
POLICIES = AT_ONE_POINT | AT_ANY_POINT


def episode_function(name):
    """C that runs one episode of the header `name`.h, or its sample if there are no steps."""
    policy, macro = POLICIES[name], name.upper()
    state = "&state, " * bool(policy.step.carry_size)
    point = "point, " * (name in AT_ANY_POINT)
    base = f"bases + t * {macro}_ACTION_SIZE, " * bool(policy.residual)
    mask = f"masks + t * {macro}_MASK_SIZE, " * policy.masked
    return f"""
    #include "{name}.h"
    #include "{name}.h"
    void run_{name}(int steps, const float *seen, const float *bases,
                    const unsigned char *masks, const float *point, float *actions) {{
        {f"{name}_state state; {name}_reset(&state);" if state else ""}
        (void)bases, (void)masks, (void)point;
        for (int t = 0; t < steps; t++)
            {name}_act({state}seen + t * {macro}_OBSERVATION_SIZE, {base}{mask}{point}
                       actions + t * {macro}_ACTION_SIZE);
    }}
    const float sample_{name}[] = {macro}_SAMPLE_OBSERVATION;
    const float answer_{name}[] = {macro}_SAMPLE_ACTION;
    {f"const float mask_{name}[] = {macro}_SAMPLE_MASK;" if mask else ""}
    {f"const float controller_action_{name}[] = {macro}_SAMPLE_CONTROLLER_ACTION;" if base else ""}
    """


def compile_in(folder, *words):
    result = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:3000]
    return result.stdout


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """All the headers in one program."""
    folder = tmp_path_factory.mktemp("headers")
    for name, policy in POLICIES.items():
        ps.export(policy, folder / f"{name}.h", subspace=name in AT_ANY_POINT)
    (folder / "all.c").write_text("".join(map(episode_function, POLICIES)))
    compile_in(folder, "gcc", *STRICT, "-O2", "-shared", "-fPIC", "all.c", "-o", "all.so", "-lm")
    return ctypes.CDLL(str(folder / "all.so"))


def run(library, name, observations, point=(), controller_action=None, mask=None):
    """Flat observations (steps, width, count) to flat actions."""

    def by_episode(values, dtype):
        values = observations if values is None else values  # which is then never read
        return np.ascontiguousarray(values.transpose(2, 0, 1), dtype)

    steps, _, count = observations.shape
    actions = np.zeros((count, steps, POLICIES[name].action_space.width), np.float32)
    point = np.array(point, np.float32)
    inputs = (
        *(by_episode(x, np.float32) for x in (observations, controller_action)),
        by_episode(mask, bool),
    )
    for *arrays, out in zip(*inputs, actions, strict=True):
        library[f"run_{name}"](steps, *(each.ctypes for each in (*arrays, point, out)))
    return actions.transpose(1, 2, 0).astype(float)


@pytest.mark.parametrize("name", AT_ONE_POINT)
def test_every_kind_of_space_and_network_over_whole_episodes(library, name):
    policy = POLICIES[name]
    observations, further = episodes(policy.observation_space), further_inputs(policy, 40, 3)
    expected = acted(policy, observations, **further)
    assert_same_actions(policy, run(library, name, observations, **further), expected)


@pytest.mark.parametrize("name", AT_ANY_POINT)
def test_every_domain_at_any_point(library, name):
    policy = POLICIES[name]
    observations, further = episodes(policy.observation_space), further_inputs(policy, 40, 3)
    points = policy.domain.spread(3).T
    for point in [*points, 1.2 * points[0] - 0.2 * points[1]]:
        expected = acted(policy.at(point), observations, **further)
        assert_same_actions(policy, run(library, name, observations, point, **further), expected)


@pytest.mark.parametrize(
    "name", ["nested", "four_steps", "steps_anywhere", "everything", "residual_steps"]
)
def test_the_sample_observation_gives_the_sample_action(library, name):
    def stored(array, width):
        return np.array((ctypes.c_float * width).in_dll(library, f"{array}_{name}"))[None, :, None]

    policy = POLICIES[name]
    sample = stored("sample", policy.observation_space.width)
    answer = stored("answer", policy.action_space.width)
    further = {key: stored(key, x.shape[1]) for key, x in further_inputs(policy, 1, 1).items()}
    assert_same_actions(policy, run(library, name, sample, policy.point, **further), answer)


@pytest.mark.parametrize(
    ("name", "wrong", "rows", "value"),
    [
        ("everything", "observations", 20, np.nan),  # a pixel
        ("everything", "mask", slice(2, 7), False),  # all the options of one action
        ("residual_steps", "controller_action", 0, np.inf),
    ],
)
def test_any_wrong_input_gives_nans_and_leaves_the_state(library, name, wrong, rows, value):
    inputs = further_inputs(POLICIES[name], 5, 1)
    inputs["observations"] = episodes(POLICIES[name].observation_space, 5, 1).astype(float)
    expected = run(library, name, **{key: np.delete(x, 2, axis=0) for key, x in inputs.items()})
    inputs[wrong][2, rows] = value
    found = run(library, name, **inputs)
    assert np.isnan(found[2]).all()
    np.testing.assert_array_equal(np.delete(found, 2, axis=0), expected)


def test_rounding_never_takes_a_correction_beyond_its_bound(library):
    further = further_inputs(POLICIES["residual"], 5000, 1)
    found = run(library, "residual", episodes(SENSORS, 5000, 1), **further)
    assert_within_the_bound(POLICIES["residual"], found, **further)


@pytest.mark.parametrize("ending", [".h", ".onnx"])
@pytest.mark.parametrize(
    ("actions", "complaint"), [(box([-1], 1, np.float16), "float16"), (box([1e4], 1e4 + 1), "hold")]
)
def test_a_bound_that_cannot_be_held_is_refused(tmp_path, ending, actions, complaint):
    with pytest.raises(ps.InputError, match=complaint):
        ps.export(residual(SENSORS, actions, 0.1), tmp_path / f"p{ending}", float32=True)


def test_tanh_is_accurate_everywhere(library):
    x = np.r_[np.linspace(-20, 20, 100_001), 1e-30, 1e-8, 3e38, -3e38].astype(np.float32)
    found = run(library, "tanh", x[:, None, None]).ravel()
    np.testing.assert_allclose(found, np.tanh(x.astype(float)), rtol=4e-7)


@pytest.mark.parametrize(
    ("row", "wrong"), [(1, np.nan), (-1, np.inf), (0, 3), (0, 0.5), (0, -1e30)]
)
def test_a_wrong_observation_gives_nans_and_is_not_remembered(library, row, wrong):
    observations = episodes(SPACES["nested"], steps=5, count=1)
    expected = run(library, "nested_steps", np.delete(observations, 2, axis=0))
    observations[2, row] = wrong
    found = run(library, "nested_steps", observations)
    assert np.isnan(found[2]).all()
    np.testing.assert_array_equal(np.delete(found, 2, axis=0), expected)


FAR = box([1e8], 1e8 + 1, np.float64)


@pytest.mark.parametrize("ending", [".h", ".onnx"])
@pytest.mark.parametrize(
    ("observed", "action", "complaint"),
    [
        (parts("Tuple", ps.Space.discrete(2), FAR), MOTORS, "number 1 of the observation"),
        (box([2**40], 2**40 + 9, np.int64), ps.Space.discrete(2), "number 0 of the observation"),
        (SENSORS, parts("Tuple", MOTORS, FAR), "number 2 of the action"),
        (SENSORS, box([2**40], 2**40 + 9, np.int64), "number 0 of the action"),
        (leaf("Discrete", 10**12, 10**12 + 3), MOTORS, "the observation space"),
        (SENSORS, leaf("Discrete", 2**24, 2**24 + 1), "the action space"),
        (box([0], 1e-50, np.float64), MOTORS, "change their units"),
        (SENSORS, box([1e40], 2e40, np.float64), "change their units"),
    ],
)
def test_what_float32_cannot_hold_is_refused(tmp_path, observed, action, complaint, ending):
    with pytest.raises(ps.InputError, match=f"float32 cannot hold .*{complaint}"):
        ps.export(built(observed, action), tmp_path / f"p{ending}", float32=True)
    assert not list(tmp_path.iterdir())
    with pytest.raises(ps.InputError, match="float32 cannot hold"):
        check_ending("p.h", built(observed, action))


def test_a_larger_tolerance_lets_a_small_offset_through(tmp_path):
    policy = built(box([9999], 10001, np.float64), MOTORS)
    with pytest.raises(ps.InputError, match="tolerance is 1e-05"):
        ps.export(policy, tmp_path / "p.h")
    ps.export(policy, tmp_path / "p.h", tolerance=1e-2)
    assert (tmp_path / "p.h").exists()


ESCAPES = "*/ #error out /* ??/\n*\\\n/ \r#error \x00 é \u202e \\"


@given(st.text() | st.text("*/?\\\n"))
@example(ESCAPES)
def test_any_text_stays_in_its_comment_or_identifier(text):
    assert re.fullmatch("[A-Za-z](_?[A-Za-z0-9])*", identifier(text))
    _, inside, _ = comment([text]).split("\n")
    assert inside.isascii() and inside.isprintable()
    assert not any(mark in inside for mark in ("*/", "/*", "??"))


def test_odd_names_compile_together_and_alone(tmp_path):
    origin = {"env": {"name": ESCAPES, "wrappers": [ESCAPES]}, "trial": "1\n#error"}
    policy = replace(built(parts("Dict", **{ESCAPES: SENSORS}), MOTORS), origin=origin)
    names = {"3 legs-v1.5": "policy_3_legs_v1_5", "int": "int", "腿": "u817f", "腕": "u8155"}
    for name in names:
        ps.export(policy, tmp_path / f"{name}.h")
    includes = "".join(f'#include "{name}.h"\n' for name in names)
    calls = "".join(f"{prefix}_act(x, y);" for prefix in names.values())
    (tmp_path / "use.c").write_text(f"{includes}void f(float *x, float *y) {{{calls}}}\n", "utf-8")
    compile_in(tmp_path, "gcc", *STRICT, "-fsyntax-only", "use.c", "-xc", "int.h")


def test_the_printed_sample_has_only_what_the_c_function_takes(tmp_path):
    policy = next(each for each in POLICIES.values() if each.step.carry_size)
    text = str(ps.export(policy, tmp_path / "leg.h", subspace=True))
    assert "state: as leg_reset leaves it" in text and "next_state" not in text
    [point] = re.findall(r"  point = (.*)", text)
    np.testing.assert_allclose(json.loads(point), policy.point, atol=1e-6)


def test_two_policies_of_one_name_do_not_compile_together(tmp_path):
    for side, point in (("left", [1, 0]), ("right", [0, 1])):
        ps.export(built(SENSORS, MOTORS).at(point), tmp_path / side / "leg.h")
    (tmp_path / "use.c").write_text('#include "left/leg.h"\n#include "right/leg.h"\n')
    with pytest.raises(AssertionError, match="redefinition"):
        compile_in(tmp_path, "gcc", "-fsyntax-only", "use.c")


def test_the_command_writes_the_header_that_it_describes(python, tmp_path):
    built(SENSORS, MOTORS, hidden=(64, 64), history=2).save(tmp_path / "p")
    words = "-X", "importtime", "-m", "polyspan", "export", "p", "--out", "legs.h", "--json"
    result = python(*words, cwd=tmp_path)
    assert result.returncode == 0 and not re.search(r"\| +(jax|onnx)\n", result.stderr)
    printed, text = json.loads(result.stdout), (tmp_path / "legs.h").read_text()
    function = "void legs_act(legs_state *state, const float *observation, float *action)"
    assert printed["function"] == function and f"static inline {function}" in text
    assert re.findall("#include.*", text) == ["#include <math.h>"]
    weights = 4 * (20 * 64 + 65 * 64 + 65 * 2)
    assert weights < printed["flash_bytes"] < weights + 4000
    assert f"#define LEGS_RAM_BYTES {printed['ram_bytes']}\n" in text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs gcc-arm-none-eabi")
@pytest.mark.parametrize("level", ["-Os", "-O2"])
@pytest.mark.parametrize("name", POLICIES)
def test_a_cortex_m4_build_fits_the_stated_memory_and_uses_no_double(tmp_path, name, level):
    contract = ps.export(POLICIES[name], tmp_path / "p.h", subspace=name in AT_ANY_POINT)
    pointer = contract.function.replace("p_act", "(*const act)")
    (tmp_path / "p.c").write_text(f'#include "p.h"\n{pointer} = p_act;\n')
    options = [*STRICT, *CORTEX_M4, level, "-fstack-usage"]
    compile_in(tmp_path, "arm-none-eabi-gcc", *options, "-c", "p.c")
    flash, data, zeroed = compile_in(tmp_path, "arm-none-eabi-size", "p.o").split()[6:9]
    stack = sum(int(line.split()[-2]) for line in (tmp_path / "p.su").read_text().splitlines())
    assert contract.flash_bytes - 4000 < int(flash) <= contract.flash_bytes
    assert stack <= contract.stack_bytes and (data, zeroed) == ("0", "0")
    needed = set(compile_in(tmp_path, "arm-none-eabi-nm", "-uj", "p.o").split())
    assert needed <= {"memcpy", "memmove", "memset", "powf", "tanhf", "rintf", "frexpf", "ldexpf"}
