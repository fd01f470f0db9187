"""What a table of returns allows us to say."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from polyspan.arrays import Array
from polyspan.studies.statistics import lead, mean

FEWEST_SEEDS = 3
ROUNDING = 1e-6  # of the returns: a lead below this is no lead, however steady


class Verdict(NamedTuple):
    winner: str | None  # only if it is clearly ahead of every other row
    text: str


def verdict_on(returns: Mapping[str, Array], baseline: str) -> Verdict:
    """`returns` is a whole table, with the same seeds in every row."""
    best, *others = sorted(returns, key=lambda name: -mean(returns[name]))
    seeds = len(returns[best])
    if not others:
        return Verdict(None, f"There is nothing to compare {best} with.")
    if seeds < FEWEST_SEEDS:
        return Verdict(None, f"No verdict: it takes at least {FEWEST_SEEDS} seeds, not {seeds}.")
    # Beating every rival is one claim, and is no likelier by luck than beating the closest.
    if close := [name for name in others if not _ahead(returns[best], returns[name])]:
        text = (
            f"No method is clearly best. The highest mean is that of {best}, but {seeds} seeds "
            f"cannot tell it apart from {_joined(close, 'or')}."
        )
    else:
        rivals = others[0] if len(others) == 1 else f"each of the other {len(others)}"
        text = f"{best} is clearly best: it is ahead of {rivals} over {seeds} seeds."
        low = min(lead(returns[best], returns[name]).low or 0 for name in others)
        text += f" Paired by seed, the 95% interval puts its lead at {low:.3g} or more."
    if len(others) > 1 and (close or best != baseline):
        text += f" {against(baseline, returns, None if close else best)}".rstrip()
    return Verdict(None if close else best, text)


def combined(verdicts: Mapping[str, Verdict], contested: Collection[str]) -> Verdict:
    """The verdicts of a table's settings as one. No row wins across settings.

    The text leaves out a setting that is not `contested`, since it has only one row.
    """
    first, *others = verdicts.values()
    if all(each == first for each in others):
        return first
    texts = [f"In the setting “{setting}”: {verdicts[setting].text}" for setting in contested]
    return Verdict(None, "\n".join(texts) or "No verdict: each row is in a setting of its own.")


def against(baseline: str, returns: Mapping[str, Array], winner: str | None = None) -> str:
    """Which rows are clearly better than `baseline`, and which clearly worse."""
    rivals = [name for name in returns if name != baseline]
    base, count = returns[baseline], len(rivals)
    better = [name for name in rivals if name == winner or _ahead(returns[name], base, count)]
    worse = [name for name in rivals if _ahead(base, returns[name], count)]
    text = f"Nothing is clearly better than {baseline}."
    if better:
        text = f"Clearly better than {baseline}: {_joined(better, 'and')}."
    return f"{text} Clearly worse: {_joined(worse, 'and')}." if worse else text


def _ahead(one: Array, other: Array, comparisons: int = 1) -> bool:
    low = lead(one, other, comparisons).low
    return low is not None and bool(low > ROUNDING * abs(mean(other)))


def _joined(names: list[str], word: str) -> str:
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else names[0]
