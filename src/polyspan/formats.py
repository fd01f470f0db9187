"""Refusing a stored record in one line: one of another version, or one that is malformed."""

from collections.abc import Iterator
from contextlib import contextmanager

from polyspan.errors import InputError

# What code raises when it takes apart data that is not as it expects.
MALFORMED = (LookupError, TypeError, ValueError, OverflowError, RecursionError)


class VersionError(InputError):
    """Such a record is probably sound, so `reading` does not call it malformed."""


def check_version(what: object, found: object, known: int) -> None:
    if found != known:
        raise VersionError(
            f"{what} has the format version {found!r:.20}, and this polyspan reads {known}; "
            "upgrade polyspan, unless the file is damaged"
        )


@contextmanager
def reading(complaint: str) -> Iterator[None]:
    """Report a malformed record as `complaint`, with the reason."""
    try:
        yield
    except VersionError:
        raise
    except MALFORMED as error:
        raise InputError(f"{complaint}: {reason(error)}") from error


def reason(error: Exception) -> str:
    """One short line, since the error may quote any amount of the file."""
    text = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
    return " ".join(text[:200].split())
