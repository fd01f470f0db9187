"""The flags `--sample` and `--deterministic`."""

from polyspan.errors import InputError


def sampling_mode(sample: bool, deterministic: bool) -> bool | None:
    """Whether to draw the actions, or None for the task's own mode."""
    if sample and deterministic:
        raise InputError("give --sample or --deterministic, not both")
    return sample if sample or deterministic else None
