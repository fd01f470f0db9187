"""`read_logs`: recordings from whatever the user has."""

from typing import Any

from polyspan.policy.spaces import Space
from polyspan.recordings.recording import Recording


def read_logs(
    sources: Any, observation_space: Space, action_space: Space, **options: Any
) -> list[Recording]:
    recordings = [sources] if isinstance(sources, Recording) else sources
    return [each.for_spaces(observation_space, action_space) for each in recordings]
