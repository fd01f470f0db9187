"""Frames to a GIF or an MP4, streamed through FFmpeg."""

import errno
import itertools
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import imageio_ffmpeg
from PIL import Image

from polyspan.errors import MissingExtraError

Frames = Callable[[], Iterator[Image.Image]]
GIF = "paletteuse=dither=none:diff_mode=rectangle"
MP4 = ("-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p", "-movflags", "+faststart")


def find_ffmpeg() -> str:
    try:
        return imageio_ffmpeg.get_ffmpeg_exe()
    except RuntimeError as error:  # its wheels bring one, but not for every kind of machine
        raise MissingExtraError("FFmpeg is not installed; put ffmpeg on the PATH") from error


def encode(frames: Frames, rate: float, path: Path) -> None:
    """`path` is in a folder of drafts."""
    ffmpeg = partial(_ffmpeg, frames, rate, path.parent)
    if path.suffix == ".mp4":
        ffmpeg(*MP4, path.name)
        return
    # In one pass, FFmpeg would hold every frame in memory until it had chosen the colours.
    ffmpeg("-vf", "palettegen", "palette.png")
    ffmpeg("-i", "palette.png", "-filter_complex", GIF, path.name)


@contextmanager
def _ignoring_closed_pipe() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports the latter
            raise


def _ffmpeg(frames: Frames, rate: float, folder: Path, *words: str) -> None:
    """It runs in `folder`, since it would read a `%d` in the folder's name as a pattern."""
    first = next(rest := frames())
    source = f"-f rawvideo -pix_fmt rgb24 -s {first.width}x{first.height} -r {rate:g} -i -"
    command = [find_ffmpeg(), "-v", "error", *source.split(), *words]
    with tempfile.TemporaryFile() as log:
        with (
            _ignoring_closed_pipe(),  # the log says why
            subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log, cwd=folder) as process,
        ):
            assert process.stdin
            for frame in itertools.chain([first], rest):
                process.stdin.write(frame.tobytes())
        if process.wait():
            log.seek(0)
            raise OSError(f"FFmpeg failed: {' '.join(log.read(300).decode('latin-1').split())}")
