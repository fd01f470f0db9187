"""The policy step as the statements of one C function, with the tables that they read.

Every loop has constant bounds, and the innermost runs over a layer's outputs, which are separate
sums. A compiler can then vectorise it at -O2 with no leave to reorder floating-point arithmetic.
"""

from collections.abc import Iterator

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.export.c_syntax import Expression, block, loop, number, shifted
from polyspan.policy.export.float32 import inner_bounds, two_parts
from polyspan.policy.export.formulas import anchor_weights
from polyspan.policy.network import Layer
from polyspan.policy.policy import Policy

# tanh(x) ≈ x·P(x²)/Q(x²), highest power first: a minimax fit of the relative error up to
# TANH_LIMIT. In float32 it is within 4e-7 of tanh, and unlike a call of tanhf it vectorises.
TANH_P = (1.43330272e-08, 2.12993873e-05, 0.00353707862, 0.134158596, 1)
TANH_Q = (8.17188948e-07, 0.000335377263, 0.0260344911, 0.467491865, 1)
TANH_LIMIT = 8.5
UNROLL = 4  # inputs that are added to a layer's outputs in one pass over them


class Function:
    """The statements read `observation`, and `state` and `point` if given, and write `action`."""

    def __init__(self, policy: Policy, prefix: str, subspace: bool) -> None:
        self.policy, self.prefix = policy, prefix
        self.layers = (policy.actor if subspace else policy.member).layers
        self.tables: dict[str, Array] = {}  # constants, by name
        self.arrays: dict[str, int] = {}  # the lengths of the local arrays, by name
        steps = {
            "Encode and check the observation.": self._encode(),
            "Normalise it.": self._normalise(),
            "Weigh the anchors at the point.": self._mix() if subspace else (),
            **{f"Layer {depth}.": self._layer(depth) for depth in range(len(self.layers))},
            "Decode the likeliest action.": self._decode(),
            "Remember this step, before the older ones.": self._remember(),
        }
        paragraphs = {title: "\n".join(filter(None, step)) for title, step in steps.items()}
        self.statements = [
            *(f"float {name}[{length}];" for name, length in self.arrays.items()),
            *(f"\n/* {title} */\n{text}" for title, text in paragraphs.items() if text),
        ]

    def _table(self, name: str, values: Array) -> str:
        self.tables[f"{self.prefix}_{name}"] = values
        return f"{self.prefix}_{name}"

    def _encode(self) -> Iterator[str]:
        encoder, space = self.policy.encoder, self.policy.observation_space
        self.arrays["inputs"] = self.policy.step.input_size
        yield "int valid = 1;"
        for first, end, place in _runs(space.continuous):
            copy = f"inputs[{shifted('i', place - first)}] = observation[i];"
            yield loop("i", first, end, copy, "valid &= isfinite(observation[i]) != 0;")
        if encoder.counts.size:
            lowest = self._table("lowest_values", encoder.first)
            counts = self._table("value_counts", encoder.counts)
            yield f"float *hot = {shifted('inputs', encoder.num_continuous)};"
        for first, end, place in _runs(~space.continuous):
            at = shifted("i", place - first)
            one_hot = block(
                f"for (int k = 0; k < (int){counts}[{at}]; k++)",
                f"const int is_k = observation[i] == {lowest}[{at}] + (float)k;",
                "*hot++ = (float)is_k;",
                "known |= is_k;",
            )
            yield loop("i", first, end, "int known = 0;", one_hot, "valid &= known;")
        refusal = loop("i", 0, self.policy.action_space.width, "action[i] = NAN;")
        yield block("if (!valid)", refusal, "return;")

    def _normalise(self) -> Iterator[str]:
        (mean, scale, clip), step = self.policy.normaliser, self.policy.step
        rough, rest = two_parts(mean)
        centred = f"inputs[i] - {self._table('mean', rough)}[i]"
        centred += f" - {self._table('mean_remainder', rest)}[i]"
        standard = f"float x = ({centred}) * {self._table('scale', scale)}[i];"
        clipped = _clipped("x", number(-clip), number(clip))
        yield loop("i", 0, step.features, standard, clipped, "inputs[i] = x;")
        copy = f"inputs[{step.features} + i] = state->history[i];"
        yield loop("i", 0, step.carry_size, copy)

    def _mix(self) -> Iterator[str]:
        domain = self.policy.domain
        if all(len(part) == 1 for layer in self.layers for part in layer):
            yield "(void)point;"
            return
        self.arrays["mix"] = domain.anchors
        point = [Expression(f"point[{index}]") for index in range(domain.size)]
        for anchor, weight in enumerate(anchor_weights(domain, point)):
            yield f"mix[{anchor}] = {Expression.of(weight).text};"

    def _layer(self, depth: int) -> Iterator[str]:
        last, layer = depth == len(self.layers) - 1, self.layers[depth]
        x, y = f"hidden{depth - 1}" if depth else "inputs", "outputs" if last else f"hidden{depth}"
        size = self.arrays[y] = layer.bias.shape[1]
        yield from self._affine(layer, depth, x, y)
        if last:
            return
        if self.policy.activation == "relu":
            yield loop("j", 0, size, f"{y}[j] = {y}[j] > 0.0f ? {y}[j] : 0.0f;")
            return
        # GCC vectorises the clipping only in a loop of its own, with one comparison.
        limit = number(TANH_LIMIT)
        clipped = f"{y}[j] = copysignf(fabsf({y}[j]) < {limit} ? fabsf({y}[j]) : {limit}, {y}[j]);"
        yield loop("j", 0, size, clipped)
        yield loop(
            "j",
            0,
            size,
            f"const float s = {y}[j] * {y}[j];",
            f"const float p = {_horner(TANH_P)};",
            f"const float q = {_horner(TANH_Q)};",
            f"{y}[j] = {y}[j] * p / q; /* tanh */",
        )

    def _affine(self, layer: Layer, depth: int, x: str, y: str) -> Iterator[str]:
        """y = Wx + b. With anchors that is Σ zₐ(Wₐx + bₐ), so the mixed weights need no RAM."""
        anchors, outputs, inputs = layer.weight.shape
        bias = self._table(f"bias{depth}", layer.bias)
        if len(layer.bias) == 1:
            yield loop("j", 0, outputs, f"{y}[j] = {bias}[j];")
        else:
            yield loop("j", 0, outputs, f"{y}[j] = 0.0f;")
            add = loop("j", 0, outputs, f"{y}[j] += mix[a] * {bias}[a * {outputs} + j];")
            yield loop("a", 0, len(layer.bias), add)
        weight = self._table(f"weight{depth}", layer.weight.swapaxes(1, 2))
        row, share = (f"(a * {inputs} + i)", "mix[a] * ") if anchors > 1 else ("i", "")

        def add_inputs(first: int, end: int, count: int) -> str:
            values = ", ".join(f"x{k} = {share}{x}[{shifted('i', k)}]" for k in range(count))
            terms = " + ".join(f"x{k} * w[{shifted('j', k * outputs)}]" for k in range(count))
            return block(
                f"for (int i = {first}; i < {end}; i += {count})",
                f"const float *w = {weight} + {row} * {outputs};",
                f"const float {values};",
                loop("j", 0, outputs, f"{y}[j] += {terms};"),
            )

        whole = inputs - inputs % UNROLL
        passes = [add_inputs(0, whole, UNROLL)] if whole else []
        passes += [add_inputs(whole, inputs, inputs - whole)] if whole < inputs else []
        yield from [loop("a", 0, anchors, *passes)] if anchors > 1 else passes

    def _decode(self) -> Iterator[str]:
        """This leaves `outputs` as the history holds an action: discrete ones are one-hot."""
        decoder, space = self.policy.decoder, self.policy.action_space
        low, high = inner_bounds(decoder.low, decoder.high)
        lowest = self._table("low", low)
        if count := decoder.distribution.num_continuous:
            rough, rest = two_parts(decoder.centre)
            value = f" * {self._table('half_range', decoder.scale)}[i]"
            value += f" + {self._table('centre_remainder', rest)}[i]"
            value += f" + {self._table('centre', rough)}[i];"
            clipped = _clipped("x", f"{lowest}[i]", f"{self._table('high', high)}[i]")
        for first, end, place in _runs(space.continuous):
            mean = f"float x = outputs[{shifted('i', place - first)}]{value}"
            yield loop("i", first, end, mean, clipped, "action[i] = x;")
        dtypes = np.repeat([leaf.dtype for leaf in space.leaves], [x.width for x in space.leaves])
        whole = space.continuous & ~np.char.startswith(dtypes, "float")
        for first, end, _ in _runs(whole):
            yield loop("i", first, end, "action[i] = rintf(action[i]);")
        for first, end, _ in _runs(dtypes == "float16"):
            yield loop("i", first, end, *ROUND_TO_FLOAT16)
        if sizes := decoder.distribution.discrete_sizes:
            counts, widest = self._table("index_counts", np.array(sizes)), max(sizes)
        for first, end, place in _runs(~space.continuous):
            at = shifted("i", place - first)
            logits = shifted(f"outputs + ({at}) * {widest}", count)
            search = block(
                f"for (int k = 1; k < (int){counts}[{at}]; k++)",
                "best = logits[k] > logits[best] ? k : best;",
            )
            lines = [f"float *logits = {logits};", "int best = 0;", search]
            lines += [f"action[i] = {lowest}[i] + (float)best;"]
            if self.policy.history_length:
                lines += [loop("k", 0, widest, "logits[k] = (float)(k == best);")]
            yield loop("i", first, end, *lines)

    def _remember(self) -> Iterator[str]:
        step = self.policy.step
        if not step.history:
            return
        features, pair = step.features, step.features + step.distribution.size
        bounded = np.array(step.distribution.bounded, bool)
        for first, end, _ in _runs(bounded):
            yield loop("i", first, end, _clipped("outputs[i]", "-1.0f", "1.0f"))
        yield loop("i", 0, features, "state->history[i] = inputs[i];")
        yield loop("i", features, pair, f"state->history[i] = outputs[i - {features}];")
        older = f"state->history[i] = inputs[i - {step.distribution.size}];"
        yield loop("i", pair, step.carry_size, older)


ROUND_TO_FLOAT16 = (
    "int exponent; /* round to float16, as the action space does */",
    "frexpf(action[i], &exponent);",
    "exponent = exponent < -13 ? -13 : exponent;",
    "action[i] = ldexpf(rintf(ldexpf(action[i], 11 - exponent)), exponent - 11);",
)


def _runs(mask: Array) -> Iterator[tuple[int, int, int]]:
    """Where each run of true values starts and ends, and how many true values come before it."""
    edges = np.flatnonzero(np.diff(np.r_[0, mask, 0])).tolist()
    before = 0
    for first, end in zip(edges[::2], edges[1::2], strict=True):
        yield first, end, before
        before += end - first


def _clipped(x: str, low: str, high: str) -> str:
    return f"{x} = {x} < {low} ? {low} : {x};\n{x} = {x} > {high} ? {high} : {x};"


def _horner(coefficients: tuple[float, ...]) -> str:
    """A polynomial in `s`."""
    text = f"{number(coefficients[0])} * s + {number(coefficients[1])}"
    for coefficient in coefficients[2:]:
        text = f"({text}) * s + {number(coefficient)}"
    return text
