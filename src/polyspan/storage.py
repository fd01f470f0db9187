"""Writing a file so that a crash leaves the old content or the new, never a part."""

import os
import uuid
from pathlib import Path

PathLike = str | os.PathLike[str]
DRAFTS = ".*.part"  # what a killed process can leave behind


def write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(DRAFTS.replace("*", uuid.uuid4().hex))
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)
