"""`watch`: a video of one policy, or of several from the same start."""

import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np

from polyspan.envs.compatibility import check_compatible
from polyspan.envs.episodes import Episode, run_episodes
from polyspan.envs.tasks import Environment, task
from polyspan.errors import InputError, import_extra
from polyspan.policy.loading import AnyController, as_agent
from polyspan.seeds import reset_seeds
from polyspan.settings import Bounds, Seed, checked
from polyspan.storage import PathLike

ENDINGS = (".gif", ".mp4")
MAX_RATE = 30  # frames a second; browsers slow down GIFs that are much faster
MAX_PANELS = 8


def watch(
    policy: AnyController | Mapping[str, AnyController],
    env: Environment,
    out: PathLike,
    *,
    seed: int = 0,
    sample: bool | None = None,
    steps: int | None = None,
    speed: float = 1.0,
) -> list[Episode]:
    """Film the episode that `evaluate` would run first, and return it for each policy.

    Args:
        policy: A policy, a policy file, a run folder or any controller, or several by their labels,
            such as `{"before": policy, "after": found.policy}`, to be shown side by side.
        env: An id, a `Task`, a function that makes an environment, or an environment.
        out: A .gif or .mp4 file.
        seed: Fixes the start state.
        sample: Whether to sample the actions. The default is the task's own mode, which is
            deterministic on all but the maze.
        steps: Stop after so many.
        speed: How much faster than usual to play.
    """
    path, target = Path(out).expanduser(), task(env)
    sample = target.sampled if sample is None else checked("sample", sample, bool)
    if isinstance(policy, list | tuple):
        raise InputError('give several policies by their labels, as in {"before": a, "after": b}')
    given = policy if isinstance(policy, Mapping) else {"": policy}
    policies = {str(label): as_agent(each) for label, each in given.items()}
    checked("the number of policies", len(policies), Annotated[int, Bounds(1, MAX_PANELS)])
    seeds = reset_seeds(checked("seed", seed, Seed), "evaluation", 1)
    cut_at = checked("steps", steps, Annotated[int, Bounds(1)] | None) or math.inf
    speed = checked("speed", speed, Annotated[float, Bounds(0.01, 1000)])
    if path.suffix.lower() not in ENDINGS or path.is_dir():
        raise InputError(f"cannot write a video to {path}; valid endings: {', '.join(ENDINGS)}")
    import_extra("imageio_ffmpeg", "video")
    from polyspan.video.cameras import camera_of, open_for_video
    from polyspan.video.encoding import encode, find_ffmpeg
    from polyspan.video.filming import Film
    from polyspan.video.layout import side_by_side

    find_ffmpeg()  # now, and not once the episodes are spent
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".frames", ".", path.parent.absolute()) as drafts:
        panels = {}
        with open_for_video(target) as envs:
            for each in policies.values():
                check_compatible(each, envs)
            camera = camera_of(envs)
            stride = math.ceil(camera.rate * speed / MAX_RATE)
            for index, (label, each) in enumerate(policies.items()):
                film = Film(envs, camera, stride, Path(drafts, str(index)))
                [episode] = run_episodes(film, each, seeds, sample=sample, cut_at=cut_at)
                if episode.length % stride and not episode.fault:
                    film.shoot()
                panels[label] = film, episode
        if not all(np.array_equal(film.start, other.start) for other, _ in panels.values()):
            warnings.warn(f"the starts differ, since {target} ignores its seed", stacklevel=2)
        rate, draft = camera.rate * speed / stride, Path(drafts, f"video{path.suffix.lower()}")
        encode(lambda: side_by_side(str(target), panels, hold=round(rate)), rate, draft)
        draft.replace(path)
    return [episode for _, episode in panels.values()]
