"""The policy step as the statements of one C function: all that lies around the network."""

from collections.abc import Iterator

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.export.c_network import Network
from polyspan.policy.export.c_residual import add_correction, join_inputs
from polyspan.policy.export.c_syntax import Storage, block, clipped, loop, number, shifted
from polyspan.policy.export.float32 import inner_bounds, two_parts
from polyspan.policy.export.formulas import pixel_moments
from polyspan.policy.policy import Policy


class Function:
    """The statements read the function's parameters, and write `action` and any `state`.

    `features` are the network's inputs but for a picture, which is never copied: the first
    convolution normalises each pixel as it reads it.
    """

    def __init__(self, policy: Policy, prefix: str, subspace: bool) -> None:
        self.policy, self.storage, step = policy, Storage(prefix), policy.step
        self.pixels = step.picture.rows if step.picture else slice(0, 0)
        self.is_pixel = np.zeros(policy.encoder.space.width, bool)  # for each observed number
        self.is_pixel[np.flatnonzero(policy.encoder.space.continuous)[self.pixels]] = True
        self.features = step.features - int(self.is_pixel.sum())
        self.storage.array("inputs", step.perceptron_size)
        self.observed = "joined" if policy.residual else "observation"
        steps = {
            "The network also observes the controller's action.": join_inputs(policy, self.storage),
            "Encode the observation.": self._encode(),
            "Refuse what is not valid.": self._refuse(),
            "Normalise the observation.": self._normalise(),
            **Network(policy, self.storage, subspace).steps(self._read_pixel),
            "Decode the likeliest action.": self._decode(),
            "Add that correction to the controller's action.": add_correction(policy, self.storage),
            "Remember this step, before the older ones.": self._remember(),
        }
        paragraphs = {title: "\n".join(filter(None, step)) for title, step in steps.items()}
        self.statements = [
            *(f"float {name}[{length}];" for name, length in self.storage.arrays.items()),
            "int valid = 1;",
            *(f"\n/* {title} */\n{text}" for title, text in paragraphs.items() if text),
        ]

    def _encode(self) -> Iterator[str]:
        encoder, space, step = self.policy.encoder, self.policy.encoder.space, self.policy.step
        if self.features:
            before = step.perceptron_size - self.features - step.history_size
            yield f"float *const features = {shifted('inputs', before)};"
        check = f"valid &= isfinite({self.observed}[i]) != 0;"
        for first, end, place in _runs(space.continuous & ~self.is_pixel):
            copy = f"features[{shifted('i', place - first)}] = {self.observed}[i];"
            yield loop("i", first, end, copy, check)
        for first, end, _ in _runs(self.is_pixel):
            yield loop("i", first, end, check)
        if encoder.counts.size:
            lowest = self.storage.table("lowest_values", encoder.first)
            counts = self.storage.table("value_counts", encoder.counts)
            yield f"float *hot = {shifted('features', self.features - int(encoder.counts.sum()))};"
        for first, end, place in _runs(~space.continuous):
            at = shifted("i", place - first)
            one_hot = block(
                f"for (int k = 0; k < (int){counts}[{at}]; k++)",
                f"const int is_k = {self.observed}[i] == {lowest}[{at}] + (float)k;",
                "*hot++ = (float)is_k;",
                "known |= is_k;",
            )
            yield loop("i", first, end, "int known = 0;", one_hot, "valid &= known;")

    def _refuse(self) -> Iterator[str]:
        if self.policy.masked:
            sizes = self.policy.decoder.distribution.discrete_sizes
            head = f"for (int k = 0; k < (int){self._index_counts()}[i]; k++)"
            any_allowed = "int any = 0;", block(head, "any |= *flag++ != 0;"), "valid &= any;"
            yield "const unsigned char *flag = mask;"
            yield loop("i", 0, len(sizes), *any_allowed)
        refusal = loop("i", 0, self.policy.action_space.width, "action[i] = NAN;")
        yield block("if (!valid)", refusal, "return;")

    def _normalise(self) -> Iterator[str]:
        if self.features:
            mean, scale = (np.delete(each, self.pixels) for each in self.policy.normaliser[:2])
            standard = self._standardised("features[i]", "", mean, scale, "i")
            yield loop("i", 0, self.features, standard, "features[i] = x;")
        copy = f"features[{self.features} + i] = state->history[i];"
        yield loop("i", 0, self.policy.step.history_size, copy)

    def _read_pixel(self) -> str:
        picture = self.policy.step.picture
        assert picture
        rows = np.flatnonzero(self.policy.encoder.space.continuous)
        places, (_, height, width) = picture.planes(rows[:, None])[..., 0], picture.sizes[0]
        # An axis of one pixel has no stride, and is never stepped along.
        down, across = places[0, 1 % height, 0], places[0, 0, 1 % width]
        place = f"(int){self.storage.table('channel_starts', places[:, 0, 0])}[channel]"
        place += f" + row * {down - places[0, 0, 0]} + column * {across - places[0, 0, 0]}"
        mean, scale = pixel_moments(self.policy.normaliser, picture)
        at = f"(channel * {height} + row) * {width} + column" if mean[0].size > 1 else "channel"
        standard = self._standardised("pixel", "pixel_", mean, scale, at)
        return f"const float pixel = {self.observed}[{place}];\n{standard}"

    def _standardised(self, value: str, name: str, mean: Array, scale: Array, at: str) -> str:
        """Statements that set `x`, with the moments in tables that start with `name`."""
        (rough, rest), clip = two_parts(mean), self.policy.normaliser.clip
        centred = f"{value} - {self.storage.table(f'{name}mean', rough)}[{at}]"
        centred += f" - {self.storage.table(f'{name}mean_remainder', rest)}[{at}]"
        standard = f"float x = ({centred}) * {self.storage.table(f'{name}scale', scale)}[{at}];"
        return f"{standard}\n{clipped('x', number(-clip), number(clip))}"

    def _index_counts(self) -> str:
        sizes = self.policy.decoder.distribution.discrete_sizes
        return self.storage.table("index_counts", np.array(sizes))

    def _decode(self) -> Iterator[str]:
        """This leaves `outputs` as the history holds an action: discrete ones are one-hot."""
        decoder, space = self.policy.decoder, self.policy.decoder.space
        if decoder.distribution.squashed:
            for first, end, _ in _runs(np.array(decoder.distribution.bounded, bool)):
                yield loop("i", first, end, "outputs[i] = tanhf(outputs[i]);")
        low, high = inner_bounds(decoder.low, decoder.high)
        lowest = self.storage.table("low", low)
        if count := decoder.distribution.num_continuous:
            rough, rest = two_parts(decoder.centre)
            value = f" * {self.storage.table('half_range', decoder.scale)}[i]"
            value += f" + {self.storage.table('centre_remainder', rest)}[i]"
            value += f" + {self.storage.table('centre', rough)}[i];"
            inside = clipped("x", f"{lowest}[i]", f"{self.storage.table('high', high)}[i]")
        for first, end, place in _runs(space.continuous):
            mean = f"float x = outputs[{shifted('i', place - first)}]{value}"
            yield loop("i", first, end, mean, inside, "action[i] = x;")
        dtypes = np.repeat([leaf.dtype for leaf in space.leaves], [x.width for x in space.leaves])
        whole = space.continuous & ~np.char.startswith(dtypes, "float")
        for first, end, _ in _runs(whole):
            yield loop("i", first, end, "action[i] = rintf(action[i]);")
        for first, end, _ in _runs(dtypes == "float16"):
            yield loop("i", first, end, *ROUND_TO_FLOAT16)
        if sizes := decoder.distribution.discrete_sizes:
            counts, widest = self._index_counts(), max(sizes)
        better = "logits[k] > logits[best]"
        if self.policy.masked:  # `mask` moves on to the flags of each action in turn
            better = f"mask[k] && (!mask[best] || {better})"
        for first, end, place in _runs(~space.continuous):
            at = shifted("i", place - first)
            logits = shifted(f"outputs + ({at}) * {widest}", count)
            search = block(
                f"for (int k = 1; k < (int){counts}[{at}]; k++)",
                f"best = {better} ? k : best;",
            )
            lines = [f"float *logits = {logits};", "int best = 0;", search]
            lines += [f"action[i] = {lowest}[i] + (float)best;"]
            if self.policy.masked:
                lines += [f"mask += (int){counts}[{at}];"]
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
            yield loop("i", first, end, clipped("outputs[i]", "-1.0f", "1.0f"))
        yield loop("i", 0, features, "state->history[i] = features[i];")
        yield loop("i", features, pair, f"state->history[i] = outputs[i - {features}];")
        older = f"state->history[i] = features[i - {step.distribution.size}];"
        yield loop("i", pair, step.history_size, older)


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
