"""An agent as one C99 file that needs only libm: raw observations in, ready actions out."""

import math
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from outrider.errors import UsageError
from outrider.experiment.saved import SavedRun
from outrider.nets.actor_critic import Trunk
from outrider.nets.encoder import Encoder
from outrider.nets.heads import LOG_STD_RANGE, GaussianHead
from outrider.nets.layers import Linear
from outrider.nets.memory import Memory
from outrider.spaces.actions import ContinuousActions, DiscreteActions
from outrider.spaces.fields import Field
from outrider.spaces.trees import leaves, name_of

ACTIVATIONS = {
    nn.Tanh: "tanhf(x)",
    nn.ReLU: "fmaxf(x, 0)",
    nn.SiLU: "x * sigmoid(x)",
    nn.ELU: "x > 0 ? x : expm1f(x)",
}
# A file has only those that it calls. Each may call those after it.
FUNCTIONS = {
    "dense": """
static void dense(const float *x, int inputs, const float *weight, const float *bias, float *y,
                  int outputs) {
    for (int j = 0; j < outputs; j++) y[j] = bias[j];
    for (int i = 0; i < inputs; i++)
        for (int j = 0; j < outputs; j++) y[j] += x[i] * weight[i * outputs + j];
}""",
    "layer_norm": """
static void layer_norm(float *x, int n, const float *gain, const float *bias, float epsilon) {
    float mean = 0, variance = 0;
    for (int i = 0; i < n; i++) mean += x[i] / (float)n;
    for (int i = 0; i < n; i++) variance += (x[i] - mean) * (x[i] - mean) / (float)n;
    const float scale = 1 / sqrtf(variance + epsilon);
    for (int i = 0; i < n; i++) x[i] = (x[i] - mean) * scale * gain[i] + bias[i];
}""",
    "gru": """
static void gru(const float *x, const float *u, float *h, int n) {
    for (int i = 0; i < n; i++) {
        const float reset = sigmoid(x[i] + u[i]), keep = sigmoid(x[n + i] + u[n + i]);
        h[i] = keep * h[i] + (1 - keep) * tanhf(x[2 * n + i] + reset * u[2 * n + i]);
    }
}""",
    "lstm": """
static void lstm(const float *x, const float *u, float *h, int n) {
    for (int i = 0; i < n; i++) {
        const float added = sigmoid(x[i] + u[i]) * tanhf(x[2 * n + i] + u[2 * n + i]);
        h[n + i] = sigmoid(x[n + i] + u[n + i]) * h[n + i] + added;
        h[i] = sigmoid(x[3 * n + i] + u[3 * n + i]) * tanhf(h[n + i]);
    }
}""",
    "largest": """
static int largest(const float *x, int n) {
    int best = 0;
    for (int i = 1; i < n; i++) best = x[i] > x[best] ? i : best;
    return best;
}""",
    "count": """
static int count(const unsigned char *legal, int n) {
    int total = 0;
    for (int i = 0; i < n; i++) total += legal[i] != 0;
    return total;
}""",
    "clamp": """
static double clamp(double x, double low, double high) { return fmin(fmax(x, low), high); }""",
    "sigmoid": """
static float sigmoid(float x) { return 1 / (1 + expf(-x)); }""",
    "normal": """
static double normal(void) {
    const double radius = sqrt(-2 * log(uniform()));
    return radius * cos(6.283185307179586 * uniform());
}""",
    "uniform": """
static uint64_t generator;

void policy_seed(uint64_t seed);
void policy_seed(uint64_t seed) { generator = seed; }

static double uniform(void) { /* SplitMix64, within the open interval from 0 to 1 */
    uint64_t z = generator += 0x9e3779b97f4a7c15u;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
    return ((double)((z ^ (z >> 31)) >> 12) + 0.5) / 4503599627370496.0;
}""",
}


class CSource:
    """`Agent.predict` as statements of C, with the tables that they read."""

    def __init__(self, saved: SavedRun) -> None:
        self.network, self.spaces = saved.network(), saved.checkpoint.spaces
        self.fields = [f for f in self.spaces.given_fields if f.name not in self.spaces.critic_keys]
        if not isinstance(trunk := self.network.trunk, Trunk):
            raise UsageError("only one policy can be written as C. Export this game's as .onnx.")
        self.trunk = trunk
        encoder, kinds = trunk.encoder, {field.kind for field in self.fields}
        if not isinstance(encoder, Encoder) or kinds - {"vector", "category"}:
            raise UsageError(
                "only the mlp encoder, on numbers and categories, can be written as C. This agent"
                " reads images or text, or has an encoder of your own. Export it as .onnx."
            )
        self.layers = encoder.dense
        self.stack = self.spaces.frame_stack if self.spaces.keeps_frames else 1
        self.observation_size = sum(map(_size, self.fields))
        self.has_offsets = any(field.offset is not None for field in self.fields)
        # Memory is the hidden state, and with a frame stack a flag and then the frames.
        self.first_frame = self.network.trunk.carry_size + (self.stack > 1)
        self.memory_size = self.first_frame + self.observation_size * self.stack * (self.stack > 1)

    def text(self, greedy: bool) -> str:
        self.greedy, self.tables = greedy, list[str]()
        code = _function(self.signature(self.has_offsets), [*self._read(), *self._act()])
        if self.has_offsets:
            code += _function(self.signature(is_double=False), self._widen())
        for name, function in FUNCTIONS.items():
            code = f"{function}\n{code}" if f"{name}(" in code else code
        return "\n".join([self._header(), *self.tables, code])

    def signature(self, is_double: bool) -> str:
        start = "policy_act_double(const double" if is_double else "policy_act(const float"
        mask = ", const unsigned char *mask" * self.spaces.masked
        memory = ", float *memory" * (self.memory_size > 0)
        return f"{start} *observation, float *action{mask}{memory})"

    def _header(self) -> str:
        actions = self.spaces.actions
        inputs = {field.name: _size(field) for field in self.fields}
        outputs = {name_of(path, "action"): _width(actions.parts[path]) for path in self._paths()}
        sizes = {"OBSERVATION": self.observation_size, "ACTION": actions.width}
        sizes |= {"MASK": sum(actions.sizes) * self.spaces.masked, "MEMORY": self.memory_size}
        lines = [
            "/* A policy, exported by Outrider. Link it with -lm.",
            " * It gives the most likely action." if self.greedy else " * It samples its actions.",
            " * For an observation or a mask that is not valid, every number of the action is NaN.",
            *[" * Set the memory to zeros at the start of each episode."] * (self.memory_size > 0),
            *[" * Call policy_act_double, since floats would round the inputs."] * self.has_offsets,
            " *",
            *_layout("observation", inputs),
            *_layout("action", outputs),
            " */",
            "#include <math.h>\n#include <stdint.h>\n",
            *(f"#define POLICY_{name}_SIZE {size}" for name, size in sizes.items() if size),
        ]
        return "\n".join(lines) + "\n"

    def _widen(self) -> Iterator[str]:
        """Call the function of doubles, with an observation of floats."""
        yield f"double wide[{self.observation_size}];"
        yield _each(self.observation_size, "wide[i] = (double)observation[i]")
        more = ", mask" * self.spaces.masked + ", memory" * (self.memory_size > 0)
        yield f"policy_act_double(wide, action{more});"

    def _read(self) -> Iterator[str]:
        """Fill `seen` with the observation less any offsets, and return if it is not valid."""
        actions, at, x = self.spaces.actions, 0, "observation[i]"
        if self.has_offsets:
            offsets = [
                np.zeros(f.shape) + (0 if f.offset is None else f.offset) for f in self.fields
            ]
            x = f"(float)({x} - {self._table(np.concatenate(offsets, axis=None), 'double')}[i])"
        yield f"float seen[{self.observation_size}];"
        yield _each(self.observation_size, f"seen[i] = {x}")
        yield _each(actions.width, "action[i] = NAN")
        yield _each(self.observation_size, "if (!isfinite(seen[i])) return")
        for field in self.fields:
            for i, (start, size) in enumerate(_categories(field)):
                x = f"seen[{at + i}]"
                yield f"if ({x} < {start} || {x} >= {start + size} || {x} > floorf({x})) return;"
            at += _size(field)
        for offset, size in zip(actions.offsets, actions.sizes, strict=True):
            yield from [f"if (!count(mask + {offset}, {size})) return;"] * self.spaces.masked

    def _act(self) -> Iterator[str]:
        counts = [sum(field.sizes) or _size(field) for field in self.fields]
        name, width = "x0", sum(counts) * self.stack
        yield f"float x0[{width + self._memory_width * (not self.layers)}];"
        yield from self._inputs()
        for i, layer in enumerate(self.layers, start=1):
            if isinstance(layer, Linear):
                yield from self._dense(name, f"x{i}", layer.weight, layer.bias, self._memory_width)
                name, width = f"x{i}", len(layer.bias)
            elif isinstance(layer, nn.LayerNorm):
                gain, bias = self._table(layer.weight), self._table(layer.bias)
                yield f"layer_norm({name}, {width}, {gain}, {bias}, {layer.eps:e}f);"
            else:
                formula = ACTIVATIONS[type(layer)]
                yield _each(width, f"{{ const float x = {name}[i]; {name}[i] = {formula}; }}")
        if memory := self.trunk.memory:
            yield from self._remember(memory, name, width)
        yield from self._actions(name)

    @property
    def _memory_width(self) -> int:
        memory = self.trunk.memory
        return memory.size if memory else 0

    def _inputs(self) -> Iterator[str]:
        """Fill x0 with each field's frames, normalised or one-hot."""
        statistics, given, filled = self.network.statistics, 0, 0
        normalizers: dict[str, Any] = dict(zip(statistics.names, statistics.layers, strict=True))
        for field in self.fields:
            size, frames = _size(field), f"seen[{given} + {{}}]"
            total, kept = size * self.stack, self.first_frame + given * self.stack
            if self.stack > 1:  # an episode begins with its first frame repeated
                newest, frames = frames.format(f"i % {size}"), f"memory[{kept} + {{}}]"
                is_old = f"memory[{self.first_frame - 1}] > 0 && i < {total - size}"
                older = frames.format(f"i + {size}")
                yield _each(total, f"{frames.format('i')} = {is_old} ? {older} : {newest}")
            for i, (start, options) in enumerate(_categories(field) * self.stack):
                is_hot = f"(int){frames.format(i)} == {start} + i"
                yield _each(options, f"x0[{filled} + i] = {is_hot} ? 1.0f : 0.0f")
                filled += options
            if field.kind == "vector":
                x = frames.format("i")
                if own := normalizers.get(field.name):
                    x = f"({x} - {self._table(own.mean)}[i]) * {self._table(own.scale)}[i]"
                    x = f"fminf(fmaxf({x}, -{own.clip}), {own.clip})"
                yield _each(total, f"x0[{filled} + i] = {x}")
                filled += total
            given += size
        yield from [f"memory[{self.first_frame - 1}] = 1;"] * (self.stack > 1)

    def _remember(self, memory: Memory, features: str, width: int) -> Iterator[str]:
        cell = memory.cell
        yield from self._dense(features, "from_input", cell.weight_ih.T, cell.bias_ih)
        yield from self._dense("memory", "from_memory", cell.weight_hh.T, cell.bias_hh)
        kind = "gru" if isinstance(cell, nn.GRUCell) else "lstm"
        yield f"{kind}(from_input, from_memory, memory, {memory.size});"
        yield _each(memory.size, f"{features}[{width} + i] = memory[i]")

    def _actions(self, features: str) -> Iterator[str]:
        head, actions, at = self.network.policy_head, self.spaces.actions, 0
        if head.choices:
            layer, options = head.choices.logits, sum(actions.sizes)
            yield from self._dense(features, "logits", layer.weight, layer.bias)
            if not self.greedy:  # the Gumbel-max trick
                yield _each(options, "logits[i] -= (float)log(-log(uniform()))")
            if self.spaces.masked:
                yield _each(options, "if (!mask[i]) logits[i] = -INFINITY")
        if head.numbers:
            yield from self._dense(
                features, "mean", head.numbers.mean.weight, head.numbers.mean.bias
            )
            yield from () if self.greedy else self._noise(head.numbers, features)
        for part in map(actions.parts.__getitem__, self._paths()):
            first, width = part.columns.start, _width(part)
            if isinstance(part, DiscreteActions):
                for i, start in enumerate(np.broadcast_to(part.start, width)):
                    best = f"largest(logits + {actions.offsets[first + i]}, {part.sizes[i]})"
                    yield f"action[{at + i}] = (float)({start} + {best});"
            elif width:
                rows = part.centre, part.scale, part.low, part.high
                centre, scale, low, high = (f"{self._table(row, 'double')}[i]" for row in rows)
                x = f"(double)mean[{first - len(actions.sizes)} + i]"
                x = x if head.squash_from is None else f"tanh({x})"
                x = f"clamp({centre} + {scale} * {x}, {low}, {high})"
                x = x if part.dtype.kind == "f" else f"rint({x})"
                yield _each(width, f"action[{at} + i] = (float){x}")
            at += width

    def _noise(self, head: GaussianHead, features: str) -> Iterator[str]:
        count, (low, high) = len(head.mean.bias), LOG_STD_RANGE
        if head.is_gsde:  # drawn anew at each call
            weight = (2 * head.log_std.clamp(low, high)).exp() / len(head.log_std)
            yield _each(len(weight), f"{features}[i] *= {features}[i]")
            yield from self._dense(features, "variance", weight, np.full(count, math.exp(2 * low)))
            std = "sqrt((double)variance[i])"
        elif head.shift:
            yield from self._dense(
                features, "log_std", head.shift.weight, head.shift.bias + head.log_std
            )
            std = f"exp(clamp((double)log_std[i], {low}, {high}))"
        else:
            std = f"{self._table(head.log_std.clamp(low, high).exp(), 'double')}[i]"
        yield _each(count, f"mean[i] += (float)({std} * normal())")

    def _dense(
        self, x: str, y: str, weight: torch.Tensor, bias: ArrayLike, spare: int = 0
    ) -> Iterator[str]:
        inputs, outputs = weight.shape
        yield f"float {y}[{outputs + spare}];"
        yield f"dense({x}, {inputs}, {self._table(weight)}, {self._table(bias)}, {y}, {outputs});"

    def _table(self, values: ArrayLike, kind: str = "float") -> str:
        """Declare constants with every digit that they have, and return their name."""
        array = values.detach().numpy() if isinstance(values, torch.Tensor) else values
        if kind == "float" and not np.isfinite(array).all():
            raise UsageError("the agent has weights that are not finite. Give them finite values.")
        form = "{:.8e}f" if kind == "float" else "{!r}"
        numbers = ", ".join(map(form.format, np.ravel(array).astype(float).tolist()))
        lines = textwrap.indent(textwrap.fill(numbers.replace("inf", "HUGE_VAL"), 96), "    ")
        name = f"table{len(self.tables)}"
        self.tables.append(f"static const {kind} {name}[] = {{\n{lines}\n}};")
        return name

    def _paths(self) -> list[tuple[str | int, ...]]:
        return [path for path, _ in leaves(self.spaces.action)]


def _function(signature: str, lines: Iterable[str]) -> str:
    body = "".join(f"    {line}\n" for line in lines)
    return f"\nvoid {signature};\nvoid {signature} {{\n{body}}}\n"


def _each(count: int, statement: str) -> str:
    return f"for (int i = 0; i < {count}; i++) {statement}{';' * (statement[-1] != '}')}"


def _size(field: Field) -> int:
    return math.prod(field.shape)


def _width(part: DiscreteActions | ContinuousActions) -> int:
    return int(part.columns.stop - part.columns.start)


def _categories(field: Field) -> list[tuple[int, int]]:
    """Return the first value and the number of values of each category."""
    return [*zip(field.starts or [0] * len(field.sizes), field.sizes, strict=True)]


def _layout(array: str, sizes: dict[str, int]) -> Iterator[str]:
    """Say where each part is. Its name is percent-encoded, so that it cannot end the comment."""
    for (name, size), end in zip(sizes.items(), np.cumsum([*sizes.values()]), strict=True):
        yield f" * {array}[{end - size}] to [{end - 1}]: {quote(name, ' ', errors='replace')}"
