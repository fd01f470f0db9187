"""A study on a real Ray cluster of two nodes, which stays on the loopback address."""

import os
import py_compile
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import lab
import pytest

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the extra `ray`")

NODES = """
import os, sys
from ray.cluster_utils import Cluster
cluster = Cluster()
for name in ("head", "other"):
    os.environ["LAB_NODE"] = name
    cluster.add_node(node_ip_address="127.0.0.1", include_dashboard=False, no_monitor=True)
print("address", cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""
STUDY = """
import sys
sys.path.append(sys.argv[1])
import lab, compiled, polyspan as ps
log, out, ray = sys.argv[2:]
found = ps.study(
    lambda target=0.0: lab.Dial(target + compiled.ZERO, log),
    methods=["single", lab.Pair()], seeds=3,
    variants=lab.TESTS, adaptations=["grid", lab.Beyond(), "finetune"], specialists=1,
    out=out, ray=ray or None, workers=None if ray else 1, **lab.SMALL,
)
sys.exit(not found.complete)
"""


@pytest.fixture
def cluster():
    """Its address, and the environment in which to reach it."""
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())  # short enough for a socket
        # Even with the usage statistics and the dashboard off, a head asks cloud metadata services
        # where it runs unless this file exists, and posts a notice unless the URL is empty.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        env = os.environ | {"HOME": home, "RAY_TMPDIR": home, "RAY_AUTH_MODE": "token"}
        quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        quiet["RAY_USAGE_STATS_REPORT_URL"] = ""
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        line = [sys.executable, "-c", NODES]
        nodes = stack.enter_context(subprocess.Popen(line, cwd=home, env=env | quiet, **pipes))
        address = next(line for line in nodes.stdout if line.startswith("address ")).split()[1]
        assert address.startswith("127.0.0.1:")
        yield address, env
        nodes.communicate()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Ray's clusters are for Linux")
def test_ray_gives_the_same_numbers_though_a_worker_is_killed(cluster, tmp_path):
    address, env = cluster
    (private := tmp_path / "private").mkdir()  # no node has it on its path
    (elsewhere := tmp_path / "elsewhere").mkdir()
    shutil.copy(lab.__file__, private)
    (tmp_path / "source.py").write_text("ZERO = 0")  # like an extension, Ray refuses it as a module
    py_compile.compile(tmp_path / "source.py", private / "compiled.pyc")
    log, hold = tmp_path / "log", tmp_path / "log.hold"

    def study(out, ray):
        line = [sys.executable, "-c", STUDY, private, log, tmp_path / out, ray]
        return subprocess.Popen(line, cwd=elsewhere, env=env)

    with study("on-ray", address) as process:
        try:
            lab.wait_for(lambda: len(list(tmp_path.glob("on-ray/results/*.json"))) >= 2)
            hold.touch()
            victim = int(lab.wait_for(hold.read_text).split()[0])  # held in the middle of a job
            os.kill(victim, signal.SIGKILL)
            hold.unlink()
            assert process.wait(300) == 0
        finally:
            process.kill()
    resets = lab.resets(log)
    assert {line["node"] for line in resets} == {"head", "other"}
    assert len({line["pid"] for line in resets}) > 2
    assert not any(line["file"].startswith(str(tmp_path)) for line in resets)

    assert study("here", "").wait() == 0
    for name in ("results.csv", "summary.json"):
        assert (tmp_path / "on-ray" / name).read_bytes() == (tmp_path / "here" / name).read_bytes()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Ray's clusters are for Linux")
def test_tune_runs_its_trials_on_ray(cluster, tmp_path):
    address, env = cluster
    shutil.copy(lab.__file__, tmp_path)
    line = [sys.executable, "-m", "polyspan", "tune", "lab:Dial", "--ray", address]
    line += ["--kwargs", f"log={tmp_path / 'log'}", "--method", "single", "--steps", "1024"]
    line += ["--trials", "3", "--seeds", "2", "--workers", "2"]
    assert subprocess.run(line, cwd=tmp_path, env=env).returncode == 0
    assert {each["node"] for each in lab.resets(tmp_path / "log")} <= {"head", "other"}
    assert (tmp_path / "tuning/lab-Dial/trials.csv").read_text().count(",complete,") == 3


def test_an_address_where_nothing_listens_is_refused(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        line = [sys.executable, "-m", "polyspan", "study", "CartPole-v1", "--ray", address]
        result = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith(f"error: no Ray cluster answers at {address}")
