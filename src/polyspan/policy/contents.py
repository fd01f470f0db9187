"""Between the fields of a `Policy` and what its file holds: a description and named tensors."""

from collections.abc import Mapping
from typing import Annotated, Any

from polyspan.arrays import Array
from polyspan.policy.coding import Decoder
from polyspan.policy.domains import DOMAINS
from polyspan.policy.network import ACTIVATIONS, Actor, Layer
from polyspan.policy.normaliser import Normaliser
from polyspan.policy.picture import Convolution
from polyspan.policy.residual import Residual
from polyspan.policy.spaces import Space
from polyspan.redaction import scrubbed
from polyspan.settings import Bounds, checked, choose

Table = Mapping[str, Any]
Length = Annotated[int, Bounds(0)]
SPACES = ("observation_space", "action_space")


def of(policy: Table) -> tuple[dict[str, Any], dict[str, Array]]:
    """The lowest version that can hold those fields is written, so that older releases open it."""
    actor, residual = policy["actor"], policy["residual"]
    tensors = {"log_std": actor.log_std, "point": policy["point"], "probes": policy["probes"]}
    tensors |= {f"normaliser.{k}": v for k, v in policy["normaliser"]._asdict().items()}
    for part in ("layers", "convolutions", "gru"):
        for depth, layer in enumerate(getattr(actor, part)):
            tensors |= {f"{part}.{depth}.{k}": v for k, v in layer._asdict().items()}
    description = {
        "layers": len(actor.layers),
        "activation": policy["activation"],
        **{name: policy[name].to_json() for name in SPACES},
        "domain": DOMAINS.table(policy["domain"]),
        "origin": scrubbed(policy["origin"]),
    }
    version_2 = {name: policy[name] for name in ("history_length", "large_bounds")}
    version_3 = {name: policy[name] for name in ("convolutions", "squashed", "masked")}
    version_3["gru"] = bool(actor.gru)
    if residual:
        version_3["residual"] = {"stateful": residual.stateful}
        tensors |= residual.tensors()
    decoder = Decoder(policy["action_space"], policy["large_bounds"])
    if any(version_3.values()):
        description |= {"format": 3, **version_2, **version_3}
    elif policy["history_length"] or decoder.stretches_large_bounds:
        description |= {"format": 2, **version_2}
    return description, tensors


def fields(description: Table, tensors: Mapping[str, Array]) -> dict[str, Any]:
    """Undo `of`, for any version. It raises what `formats.reading` reports as malformed."""

    def layers(part: str, count: int) -> tuple[Layer, ...]:
        return tuple(
            Layer(tensors[f"{part}.{depth}.weight"], tensors[f"{part}.{depth}.bias"])
            for depth in range(count)
        )

    def value(name: str, hint: Any) -> Any:
        return checked(name, description[name], hint)

    domain = DOMAINS.kinds[description["domain"]["name"]](description["domain"]["anchors"])
    observation_space, action_space = (Space.from_json(description[name]) for name in SPACES)
    actor = Actor(layers("layers", description["layers"]), tensors["log_std"])
    policy: dict[str, Any] = {
        "activation": choose(description["activation"], ACTIVATIONS, "activation"),
        "normaliser": Normaliser(*(tensors[f"normaliser.{name}"] for name in Normaliser._fields)),
        "observation_space": observation_space,
        "action_space": action_space,
        "domain": domain,
        "point": domain.checked(tensors["point"]),
        "probes": tensors["probes"],
        "origin": scrubbed(dict(description["origin"])),
    }
    if description["format"] == 1:
        policy["large_bounds"] = not Decoder(action_space).stretches_large_bounds
    else:
        policy["history_length"] = value("history_length", Length)
        policy["large_bounds"] = value("large_bounds", bool)
    if description["format"] >= 3:
        policy["convolutions"] = value("convolutions", tuple[Convolution, ...])
        policy |= {name: value(name, bool) for name in ("squashed", "masked")}
        actor = actor._replace(
            convolutions=layers("convolutions", len(policy["convolutions"])),
            gru=layers("gru", 2 * value("gru", bool)),
        )
        if "residual" in description:
            stateful = checked("stateful", description["residual"]["stateful"], bool)
            policy["residual"] = Residual.from_tensors(
                tensors, stateful, observation_space, action_space
            )
    return policy | {"actor": actor}
