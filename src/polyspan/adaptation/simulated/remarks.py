"""What a search with a simulator tells the user."""

FALLBACK = "so the search goes by returns alone"
NO_LOG = f"No trial has a log yet, {FALLBACK}."
TOO_SHORT = f"The logs are too short to fit the simulator yet, {FALLBACK}."
UNEXPLAINED = "The simulator cannot explain the logs"
PARTIAL = "The fitted simulator explains only part of the logs, so anchors train on wide ranges."
UNCHANGED = "The logs show no difference from the simulator, so no anchor was trained."
NO_ANCHOR = "Training in the fitted simulator found no better member."
NOT_CONFIRMED = "The new anchor's gain was not confirmed, so the unadapted policy stays."
UNCHECKED = (
    "The chosen policy has run only in the fitted simulator: no trial has checked it on the system."
)
MISPREDICTED = (
    "The trials' returns are far from those that the simulator predicts. Check that it has the "
    "system's reward and starts, and that its ranges cover what has changed."
)
HISTORY = "The system has a delay, so the new anchor has a history"
HAS_STATE = (
    "The new policy has a state. Run each episode with `policy.start()`; an exported model takes "
    "and returns the state."
)

# How each of them begins.
TOPICS = (
    *(NO_LOG, TOO_SHORT, UNEXPLAINED, PARTIAL, UNCHANGED),
    *(NO_ANCHOR, NOT_CONFIRMED, UNCHECKED, MISPREDICTED, HISTORY, HAS_STATE),
)


def unexplained(mistake: str | None, trusted_before: bool) -> str:
    why = f" ({mistake})" if mistake else ""
    return f"{UNEXPLAINED}{why}, {'so it is trusted less' if trusted_before else FALLBACK}."


def history(length: int) -> str:
    return (
        f"{HISTORY} of {length} step{'s' * (length != 1)}. Run each episode with "
        "`policy.start()`; an exported model takes and returns a state."
    )
