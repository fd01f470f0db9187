"""Logs as people have them, and our own format."""

import csv
import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import polyspan as ps
from polyspan.recordings.logs import table, text
from polyspan.recordings.reading import read_logs

pytestmark = pytest.mark.filterwarnings("error")

SPACES = ps.Space.box([-9, -9], 9), ps.Space.box([-9], 9)
PLAIN = "time,obs_0,obs_1,action,reward\n0,0.5,1234.5,-0.25,1\n0.1,1.5,2,0.75,2\n0.2,2.5,3,1,4\n"
SEEN, SENT = [[0.5, 1234.5], [1.5, 2], [2.5, 3]], [[-0.25], [0.75], [1]]
GERMAN = PLAIN.replace(",", ";").replace(".", ",")
HEADER, *ROWS = PLAIN.splitlines()


@pytest.fixture
def read(tmp_path):
    """Read text, bytes, or a table of columns as a log file."""

    def run(content, name="log.csv", spaces=SPACES, **options):
        if isinstance(content, dict):
            rows = zip(*(np.asarray(column).tolist() for column in content.values()), strict=True)
            content = "\n".join(",".join(map(str, row)) for row in [content, *rows])
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_logs(tmp_path / name, *spaces, **options)

    return run


def npz(**named):
    np.savez(file := io.BytesIO(), **named)
    return file.getvalue()


def counting(times, **more):
    """Columns in which the first signal is the row's number."""
    rows = np.arange(len(times))
    return {"time": times, "obs_0": rows, "obs_1": -rows, "action": rows % 7} | more


def spans(logs):
    return [(log.observations[0, 0], log.observations[-1, 0], log.from_reset) for log in logs]


FORMS = {
    "plain": PLAIN,
    "byte order mark and Windows line ends": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old Mac line ends": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces and NumPy's header": "# " + PLAIN.replace(",", "  "),
    "a space after each comma": PLAIN.replace(",", ", "),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in [HEADER, *ROWS]),
    "decimal commas": GERMAN,
    "points between thousands": GERMAN.replace("1234,5", "1.234,5"),
    "spaces between thousands": GERMAN.replace("1234,5", "1\u00a0234,5"),
    "commas between thousands": PLAIN.replace("1234.5", '"1,234.5"'),
    "a typographic minus": PLAIN.replace("-", "\u2212"),
    "a title": "Rig 4,,,,\nRate,10,,,\n,,,,\n" + PLAIN,
    "a separator line": "sep=;\n" + GERMAN,
    "a row of units": "\n".join([HEADER, "s,rad,rad/s,Nm,", *ROWS]),
    "capitals and units": "\n".join(["Time (s),OBS[0],Obs[1],Action ,Reward", *ROWS]),
    "empty rows and columns": PLAIN.replace("\n", ",,\n\n") + ",,,,,,\n",
    "a column of notes": PLAIN.replace("\n", ',"a, b\nc"\n'),
    "reversed columns": "\n".join(",".join(line.split(",")[::-1]) for line in [HEADER, *ROWS]),
    "short names": "\n".join(["t,x1,x2,u,r", *ROWS]),
    "pandas' index": "\n".join([f",{HEADER}", *(f"{n},{row}" for n, row in enumerate(ROWS))]),
    "dates": "\n".join([HEADER, *(f"2026-03-31T14:05:0{row}" for row in ROWS)]),
    "times of day": "\n".join([HEADER, *(f"14:05:0{row}" for row in ROWS)]),
    "a name in Latin-1": PLAIN.replace("reward", "reward (°)").encode("latin-1"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_of_saving_a_table_gives_the_same_numbers(read, form):
    [log] = read(FORMS[form], dt=0.1)
    assert (log.observations.tolist(), log.actions.tolist(), log.total) == (SEEN, SENT, 7)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN.replace("0.75", "#DIV/0!"), "line 3, column 'action': '#DIV/0!' is not a number"),
        (PLAIN.replace("2.5", "inf"), "line 4, column 'obs_0': the value is infinite"),
        (PLAIN.replace("1234.5", "1,234.5"), "line 2: .* has 6 cells, but the header has 5"),
        (PLAIN.replace("1.5,", ""), "line 3: .* has 4 cells, but the header has 5"),
        (PLAIN.replace("0.75", '"0.75'), "after line 2: .* quotation mark"),
        (GERMAN.replace("1,5", "1.5"), "line 3, column 'obs_0': '1.5' has a decimal point"),
        ("1;2;3\n4;1,250;6", "line 2, column '1': '1,250' may be 1250 or 1.25; .* option decimal"),
        ("1;2;3\n4;1.250;6", "'1.250' may be 1.25 or 1250"),
        (HEADER, "no rows of numbers"),
        ("", "no rows of numbers"),
        (PLAIN.encode("utf-16"), "not UTF-8 text; save it as CSV"),
        ("obs_0,obs_1,obs_2,action\n1,2,3,4\n5,6,7,8", "observations of width 3 .* have width 2"),
        ("1,2,3,4\n5,6,7,8", "observations of width 2 and actions of width 1, but .* 4 columns"),
        ("obs_0,obs_1,action\n1,2,\n3,4,", "no values under action"),
        ("obs_0,obs_1,action,polyspan_format\n1,2,3,2", "format version 2"),
    ],
)
def test_a_refusal_names_the_place_and_the_cause(read, content, message):
    with pytest.raises(ps.InputError, match=message):
        read(content)


def test_the_decimal_mark_may_be_named_or_shown_by_a_later_block(read, monkeypatch):
    for decimal, value in ((",", 1.25), (".", 1250)):
        assert read("1;2;3\n4;1,250;6", decimal=decimal)[0].observations[1, 1] == value
    monkeypatch.setattr(text, "BLOCK_CELLS", 3)
    assert read("1;2;3\n4;0,5;6\n7;1.250;9")[0].observations[:, 1].tolist() == [2, 0.5, 1250]


def test_columns_are_picked_by_name_pattern_or_position(read):
    content = "\n".join(["clock,Q1 (rad),Q2 (rad),Torque,score", *ROWS])
    for observations in (["q1", "Q2 (rad)"], "q*", [1, 2], ["1", "-3"], range(1, 3)):
        [log] = read(content, observations=observations, actions="torque", reward="Score")
        assert (log.observations.tolist(), log.actions.tolist(), log.total) == (SEEN, SENT, 7)
    assert log.observation_names == ("Q1 (rad)", "Q2 (rad)")
    [log] = read("\n".join(ROWS), time=0, reward=4)
    assert (log.observations.tolist(), log.actions.tolist(), log.total) == (SEEN, SENT, 7)
    with pytest.raises(ps.InputError, match=r"no column 'q3' for the actions; it has clock, Q1"):
        read(content, actions="q3")
    with pytest.raises(ps.InputError, match="named twice"):
        read(content, observations="q*", actions=1)
    with pytest.raises(ps.InputError, match="did you mean 'actions'"):
        read(content, action=3)


def test_unknown_names_are_taken_in_their_order_and_the_user_is_told(read):
    with pytest.warns(UserWarning, match="taking T, r as the observations and heat as the actions"):
        [log] = read("T,r,heat\n300,2,3\n290,5,6")
    assert log.observations.tolist() == [[300, 2], [290, 5]] and log.rewards is None


@pytest.mark.parametrize("header", ["vel,push,pos", "obs.vel,action,obs.pos"])
def test_the_keys_of_a_dict_space_name_its_columns(read, header):
    part = ps.Space.box(-9, 9)
    spaces = ps.Space.container("Dict", {"pos": part, "vel": part}), SPACES[1]
    [log] = read(f"{header}\n1,2,3\n4,5,6", spaces=spaces)
    assert log.observations.tolist() == [[3, 1], [6, 4]]


@pytest.mark.parametrize(
    "column",
    [
        {"Episode": [7, 7, 7, 8, 8, 8]},
        {"run": ["cold", "", "", "warm", "", ""]},
        {"done": ["FALSE", "FALSE", "TRUE"] * 2},
        {"episode_starts": [1, 0, 0] * 2},
        {"step": [0, 1, 2] * 2},
        {"time": [0.01, 0.1, 0.2, 0.02, 0.11, 0.2]},
    ],
)
def test_episodes_in_one_file_are_told_apart(read, column):
    columns = counting(range(6))
    del columns["time"]
    assert spans(read(columns | column)) == [(0, 2, True), (3, 5, True)]


def test_episodes_that_were_logged_side_by_side_are_untangled(read):
    logs = read(counting([0, 0, 1, 1, 2, 2], episode=[1, 2] * 3))
    assert [log.observations[:, 0].tolist() for log in logs] == [[0, 2, 4], [1, 3, 5]]


def test_a_row_with_no_action_is_the_last_observation(read):
    logs = read("obs_0,obs_1,action,terminated\n0,0,1,0\n1,0,1,1\n2,0,,\n3,0,1,0\n4,0,,")
    assert spans(logs) == [(0, 2, True), (3, 4, True)]
    assert [(len(log), log.terminated) for log in logs] == [(2, True), (1, False)]


@pytest.mark.parametrize("dt", [None, 0.02])
@pytest.mark.parametrize("seed", range(3))
def test_jitter_changes_nothing_and_a_gap_splits(read, seed, dt):
    times = 1.7e9 + 0.02 * (np.arange(300) + np.random.default_rng(seed).uniform(-0.3, 0.3, 300))
    [log] = read(counting(times), dt=dt)
    assert np.array_equal(log.observations[:, 0], range(300))
    kept = ~np.isin(np.arange(300), [100, *range(200, 240)])
    with pytest.warns(UserWarning, match="in 2 places, first near line 101"):
        logs = read({name: values[kept] for name, values in counting(times).items()}, dt=dt)
    assert spans(logs) == [(0, 99, True), (101, 199, False), (240, 299, False)]


@pytest.mark.parametrize("dt", [None, 0.05])
@pytest.mark.parametrize("began", [0.01, 0.61])
def test_a_clock_that_is_coarser_than_the_steps_makes_no_gaps(read, began, dt):
    assert spans(read(counting(np.floor(began + 0.05 * np.arange(190))), dt=dt)) == [(0, 189, True)]


def test_a_repeated_row_is_not_a_step(read):
    with pytest.warns(UserWarning, match="near line 22"):
        assert spans(read(counting([*range(21), *range(20, 40)]))) == [
            (0, 20, True),
            (21, 40, False),
        ]


def test_missing_values_and_a_cut_last_line_cost_only_their_rows(read):
    content = "obs_0,obs_1,action\n0,0,1\n1,0,1\n2,n/a,1\n3,0,1\n4,0,1\n5,0,\n6,0,1\n7,0,1\n8,0\n"
    with pytest.warns(UserWarning, match="line 4|line 3|last line, 10"):
        assert spans(read(content)) == [(0, 1, True), (3, 5, False), (6, 7, False)]


@pytest.mark.parametrize("jitter", [0, 0.3])
@pytest.mark.parametrize("late", [0, 3])
def test_a_faster_log_gives_exactly_the_rows_at_which_steps_began(read, late, jitter):
    rng, rows = np.random.default_rng(0), np.arange(late, 401)
    sent = rng.uniform(-1, 1, 41)
    columns = {"time (ms)": 5 * (rows + rng.uniform(-jitter, jitter, len(rows)))}
    columns |= {"obs_0": rows, "obs_1": np.sin(rows), "action": sent[rows // 10], "reward": rows}
    kept = ~np.isin(rows, [55, 56, 133])  # less than a step is missing
    [log] = read({name: values[kept] for name, values in columns.items()}, simulator_dt=0.05)
    steps = np.arange(late > 0, 41)
    assert np.array_equal(log.observations.T, [10 * steps, np.sin(10 * steps)])
    assert np.array_equal(log.actions[:, 0], sent[steps[:-1]])
    assert log.from_reset == (not late) and log.rewards is None


def test_an_uneven_faster_log_is_interpolated_and_its_actions_are_averaged(read):
    times = np.append(0, np.random.default_rng(0).uniform(0.001, 0.02, 500).cumsum())
    columns = {"time": times, "obs_0": times, "obs_1": times > 1, "action": times}
    modes = ps.Space.container("Tuple", {0: ps.Space.box(-9, 9), 1: ps.Space.discrete(2)})
    [log] = read(columns, spaces=(modes, SPACES[1]), dt=0.07)
    moments = 0.07 * np.arange(int(times[-1] / 0.07) + 1)
    assert np.allclose(log.observations[:, 0], moments) and set(log.observations[:, 1]) == {0, 1}
    fine = np.linspace(moments[:-1], moments[1:], 5000)
    held = times[np.searchsorted(times, fine, side="right") - 1]
    assert np.allclose(log.actions[:, 0], held.mean(axis=0), atol=3e-5)


def test_a_slower_log_is_refused_and_a_faster_one_without_dt_is_noticed(read):
    with pytest.raises(ps.InputError, match=r"a row every 50, .* step of 0\.05, .* option dt"):
        read(counting(50 * np.arange(9)), simulator_dt=0.05)
    assert len(read(counting(50 * np.arange(9)), simulator_dt=0.05, dt=50)[0]) == 9
    with pytest.warns(UserWarning, match=r"change only every 4 rows.*dt=0\.04"):
        read(counting(0.01 * np.arange(200), action=np.arange(200) // 4))


def test_npz_files_of_the_usual_shapes(read):
    seen, sent = np.arange(12.0).reshape(6, 2), np.arange(5)
    [log] = read(npz(Observations=seen, actions=sent, rewards=sent, dt=0.1), "a.NPZ")
    assert np.array_equal(log.observations, seen) and log.total == 10
    [log] = read(npz(q=seen, tau=sent, other=np.ones(99)), "a.npz", observations="q", actions="tau")
    assert np.array_equal(log.observations, seen) and len(log) == 5
    ends = np.array([0, 0, 1, 0, 0, 0], bool)
    flat = npz(obs=seen, next_obs=seen, acts=np.arange(6), terminals=ends)
    stacked = npz(obs=seen.reshape(2, 3, 2), acts=np.ones((2, 2, 1)))
    for content in (flat, stacked):
        assert spans(read(content, "a.npz")) == [(0, 4, True), (6, 10, True)]
    with pytest.raises(ps.InputError, match=r"6 rows of 'obs\.0', but 3 of 'acts'"):
        read(npz(obs=seen, acts=sent[:3]), "a.npz")
    with pytest.raises(ps.InputError, match="not a whole NPZ file"):
        read(flat[:-30], "a.npz")


def test_an_npz_file_is_never_unpickled(read, monkeypatch):
    content = npz(obs=np.ones((3, 2)), acts=np.ones(3), info=np.array([{"rig": 4}]))
    monkeypatch.setattr(pickle, "load", lambda *_, **__: pytest.fail("it was unpickled"))
    with pytest.warns(UserWarning, match="'info' is left out"):
        assert len(read(content, "a.npz")[0]) == 3


def test_logs_beyond_the_limit_are_refused_unread(read, monkeypatch):
    monkeypatch.setattr(table, "MAX_BYTES", 10_000)
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("obs.npy", bytes(20_000))
    for content, name in ((bytes(20_000), "a.csv"), (packed.getvalue(), "a.npz")):
        with pytest.raises(ps.InputError, match="above the limit"):
            read(content, name)


def test_a_folder_is_read_in_counting_order_beside_other_sources(tmp_path):
    for name in ("run10.CSV", "run2.tsv"):
        (tmp_path / name).write_text(PLAIN)
    for name in ("notes.txt", "._run2.csv", "~$run2.csv"):
        (tmp_path / name).write_text("not a log")
    logs = read_logs([tmp_path, [ps.Recording(SEEN, SENT, name="mine")]], *SPACES)
    assert [log.name for log in logs] == ["run2.tsv", "run10.CSV", "mine"]
    for wrong, message in (([], "no recordings"), ("absent", "no log file"), (np.ones(3), "array")):
        with pytest.raises(ps.InputError, match=message):
            read_logs(wrong, *SPACES)


@given(
    numbers=arrays(
        float,
        st.tuples(st.integers(2, 5), st.just(4)),
        elements=st.floats(allow_nan=False, allow_infinity=False),
    ),
    last=st.booleans(),
    rewards=st.booleans(),
    terminated=st.sampled_from([None, False, True]),
    from_reset=st.booleans(),
    names=st.sampled_from([(), ("b", "a"), ("=1+1", 'x, "y";\tz'), ("time", "Time"), ("1", "0")]),
)
def test_our_format_round_trips_exactly(
    tmp_path_factory, numbers, last, rewards, terminated, from_reset, names
):
    how = {"terminated": terminated, "from_reset": from_reset, "observation_names": names}
    seen = numbers[: len(numbers) - (not last), :2]
    log = ps.Recording(seen, numbers[1:, 2], numbers[1:, 3] if rewards else None, **how)
    log.save(path := tmp_path_factory.mktemp("log") / "a.csv")
    loaded = ps.Recording.load(path)
    assert (loaded.terminated, loaded.from_reset) == (terminated, from_reset)
    assert (loaded.rewards is not None) == rewards
    ours, theirs = (each.for_spaces(*SPACES) for each in (log, loaded))
    for name in ("observations", "actions", "rewards")[: 2 + rewards]:
        assert getattr(theirs, name).tobytes() == getattr(ours, name).tobytes()
    assert theirs.observation_names == ours.observation_names
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    assert all(name[0].isalpha() for name in header) and {*map(len, rows)} == {len(header)}


@pytest.mark.parametrize("path", ["tests/samples/recording-1.csv", "examples/pendulum_log.csv"])
def test_the_samples_open(path):
    log = ps.Recording.load(Path(__file__).parents[1] / path)
    assert (len(log), log.transitions, log.terminated, log.from_reset) == (200, 200, False, True)
    # They are of a pendulum with 1.5 times the stock mass.
    (_, sine, speed), torque = log.observations.T, log.actions[:, 0]
    expected = (speed[:-1] + 0.05 * (15 * sine[:-1] + 3 / 1.5 * torque)).clip(-8, 8)
    assert np.allclose(speed[1:], expected, atol=1e-5)
