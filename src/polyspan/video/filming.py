"""Filming an episode while the one episode runner runs it."""

import zlib
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from polyspan.arrays import Array
from polyspan.envs.vec_env import Step, VecEnv
from polyspan.envs.wrapper import VecEnvWrapper
from polyspan.video.cameras import Camera
from polyspan.video.canvas import PAPER, WIDTH

HEAD = np.dtype([("step", np.int64), ("total", np.float64), ("bytes", np.int64)])


class Shot(NamedTuple):
    image: Image.Image
    step: int
    total: float  # the return so far


class Film(VecEnvWrapper):
    """Keeps every `stride`-th frame of the first environment, and the last frame, in `path`.

    The frames wait on disk because episodes that are shown side by side run one after another:
    there may be only one instance of the environment.
    """

    def __init__(self, inner: VecEnv, camera: Camera, stride: int, path: Path) -> None:
        super().__init__(inner)
        self.camera, self.stride, self.path = camera, stride, path
        self.steps, self.total, self.count = 0, 0.0, 0
        self.size: tuple[int, int] = (WIDTH, 0)

    def reset(self, indices: Array, seeds: Sequence[int] | None = None) -> Array:
        self.start = super().reset(indices, seeds)
        self.shoot()
        return self.start

    def step(self, actions: Array, active: Array) -> Step:
        step = super().step(actions, active)
        self.steps += 1
        self.total += float(step.rewards[0])
        if self.steps % self.stride == 0 and not step.broken()[0]:
            self.shoot()
        return step

    def shoot(self) -> None:
        image = Image.fromarray(self.camera.frame())
        if not self.count:
            self.size = WIDTH, min(WIDTH, round(WIDTH * image.height / image.width) or 1)
        # The few pixels of a grid world must not blur.
        method = Image.Resampling.NEAREST if 2 * image.width < WIDTH else Image.Resampling.BILINEAR
        data = zlib.compress(ImageOps.pad(image, self.size, method, PAPER).tobytes(), 1)
        with self.path.open("ab") as file:
            file.write(np.array((self.steps, self.total, len(data)), HEAD).tobytes() + data)
        self.count += 1

    def shots(self) -> Generator[Shot, None, None]:
        """From the start, and the last one for ever."""
        with self.path.open("rb") as file:
            while head := file.read(HEAD.itemsize):
                step, total, size = np.frombuffer(head, HEAD)[0].item()
                image = Image.frombytes("RGB", self.size, zlib.decompress(file.read(size)))
                yield (shot := Shot(image, step, total))
        while True:
            yield shot
