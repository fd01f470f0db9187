"""`polyspan trial`: a search whose episodes are run by hand."""

from collections.abc import Callable

from polyspan.cli.trial.ask import ask
from polyspan.cli.trial.best import best
from polyspan.cli.trial.start import start
from polyspan.cli.trial.tell import tell

STEPS: dict[str, Callable[..., None]] = {step.__name__: step for step in (start, ask, tell, best)}


def trial() -> None:
    """Adapt by trials that you run yourself, even days apart: start, ask, tell, best."""
