"""`Actor.run` as C statements: convolutions, a GRU, then a perceptron.

Every loop has constant bounds, and the innermost runs over a layer's outputs, which are separate
sums. A compiler can then vectorise it at -O2 with no leave to reorder floating-point arithmetic.
"""

from collections.abc import Callable, Iterator

from polyspan.policy.export.c_syntax import Expression, Storage, block, loop, number, shifted
from polyspan.policy.export.formulas import anchor_weights, exported_actor
from polyspan.policy.network import Layer
from polyspan.policy.picture import Picture
from polyspan.policy.policy import Policy

# tanh(x) ≈ x·P(x²)/Q(x²), highest power first: a minimax fit of the relative error up to
# TANH_LIMIT. In float32 it is within 4e-7 of tanh, and unlike a call of tanhf it vectorises.
TANH_P = (1.43330272e-08, 2.12993873e-05, 0.00353707862, 0.134158596, 1)
TANH_Q = (8.17188948e-07, 0.000335377263, 0.0260344911, 0.467491865, 1)
TANH_LIMIT = 8.5
UNROLL = 4  # inputs that are added to a layer's outputs in one pass over them


class Network:
    """The statements write `outputs`. They read and complete the perceptron's `inputs`.

    Those are the GRU's new memory, the result of the convolutions, and then all else.
    """

    def __init__(self, policy: Policy, storage: Storage, subspace: bool) -> None:
        self.policy, self.storage, self.subspace = policy, storage, subspace
        self.actor = exported_actor(policy, subspace)

    def steps(self, read_pixel: Callable[[], str]) -> dict[str, Iterator[str]]:
        """By their titles. `read_pixel` writes what sets `x` for `channel`, `row` and `column`."""
        steps = {"Weigh the anchors at the point.": self._mix()} if self.subspace else {}
        if picture := self.policy.step.picture:
            for depth in range(len(picture.convolutions)):
                steps[f"Convolution {depth}."] = self._convolution(picture, depth, read_pixel)
        if self.actor.gru:
            steps["Update the GRU's memory."] = self._gru()
        return steps | {f"Layer {i}.": self._layer(i) for i in range(len(self.actor.layers))}

    def _mix(self) -> Iterator[str]:
        domain = self.policy.domain
        if all(len(part) == 1 for layer in self.actor.all_layers for part in layer):
            yield "(void)point;"
            return
        self.storage.array("mix", domain.anchors)
        point = [Expression(f"point[{index}]") for index in range(domain.size)]
        for anchor, weight in enumerate(anchor_weights(domain, point)):
            yield f"mix[{anchor}] = {Expression.of(weight).text};"

    def _convolution(
        self, picture: Picture, depth: int, read_pixel: Callable[[], str]
    ) -> Iterator[str]:
        """At each position, gather the patch under the kernel, and treat it as a layer's input."""
        (channels, rows, columns), (outputs, height, width) = picture.sizes[depth : depth + 2]
        _, kernel, stride = picture.convolutions[depth]
        read = f"const float x = planes{depth - 1}[(channel * {rows} + row) * {columns} + column];"
        gather = [
            f"const int row = down * {stride} + k / {kernel};",
            f"const int column = across * {stride} + k % {kernel};",
            read if depth else read_pixel(),
            f"patch[channel * {kernel**2} + k] = x;",
        ]
        self.storage.array("patch", channels * kernel**2)
        self.storage.array("sums", outputs)
        result, place = "inputs", f"(j * {height} + down) * {width} + across"
        if depth < len(picture.convolutions) - 1:
            result = self.storage.array(f"planes{depth}", outputs * height * width)
        else:
            place = shifted(place, self.actor.memory_size)
        at_one_position = [
            loop("channel", 0, channels, loop("k", 0, kernel**2, *gather)),
            *self._affine(self.actor.convolutions[depth], f"_convolution{depth}", "patch", "sums"),
            loop("j", 0, outputs, f"{result}[{place}] = {_relu('sums[j]')};"),
        ]
        yield loop("down", 0, height, loop("across", 0, width, *at_one_position))

    def _gru(self) -> Iterator[str]:
        """This calls tanhf, since the memory would add up the errors of a quicker tanh."""
        size, (on_inputs, on_memory) = self.actor.memory_size, self.actor.gru
        a, b = (self.storage.array(name, 3 * size) for name in ("from_inputs", "from_memory"))
        yield from self._affine(on_inputs, "_gru_inputs", f"(inputs + {size})", a)
        yield from self._affine(on_memory, "_gru_memory", "state->memory", b)
        z, n = f"j + {size}", f"j + {2 * size}"
        yield loop(
            "j",
            0,
            size,
            f"const float reset = 0.5f + 0.5f * tanhf(0.5f * ({a}[j] + {b}[j]));",
            f"const float update = 0.5f + 0.5f * tanhf(0.5f * ({a}[{z}] + {b}[{z}]));",
            f"const float candidate = tanhf({a}[{n}] + reset * {b}[{n}]);",
            "inputs[j] = state->memory[j] = candidate + update * (state->memory[j] - candidate);",
        )

    def _layer(self, depth: int) -> Iterator[str]:
        last, layer = depth == len(self.actor.layers) - 1, self.actor.layers[depth]
        x, size = f"hidden{depth - 1}" if depth else "inputs", layer.bias.shape[1]
        y = self.storage.array("outputs" if last else f"hidden{depth}", size)
        yield from self._affine(layer, str(depth), x, y)
        if last:
            return
        if self.policy.activation == "relu":
            yield loop("j", 0, size, f"{y}[j] = {_relu(f'{y}[j]')};")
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

    def _affine(self, layer: Layer, name: str, x: str, y: str) -> Iterator[str]:
        """y = Wx + b. With anchors that is Σ zₐ(Wₐx + bₐ), so the mixed weights need no RAM."""
        anchors, outputs, inputs = layer.weight.shape
        bias = self.storage.table(f"bias{name}", layer.bias)
        if len(layer.bias) == 1:
            yield loop("j", 0, outputs, f"{y}[j] = {bias}[j];")
        else:
            yield loop("j", 0, outputs, f"{y}[j] = 0.0f;")
            add = loop("j", 0, outputs, f"{y}[j] += mix[a] * {bias}[a * {outputs} + j];")
            yield loop("a", 0, len(layer.bias), add)
        weight = self.storage.table(f"weight{name}", layer.weight.swapaxes(1, 2))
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


def _relu(x: str) -> str:
    return f"{x} > 0.0f ? {x} : 0.0f"


def _horner(coefficients: tuple[float, ...]) -> str:
    """A polynomial in `s`."""
    text = f"{number(coefficients[0])} * s + {number(coefficients[1])}"
    for coefficient in coefficients[2:]:
        text = f"({text}) * s + {number(coefficient)}"
    return text
