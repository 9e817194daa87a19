"""What `inspect` finds, and its plots."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from statebench_jax.models.mixer import Choice
from statebench_jax.results.plots import length_axis
from statebench_jax.storage.files import Record

_MOST_LABELS = 48
_MOST_CHOICES = 12
_VISIBLE_SHARE = 0.01
_MOST_KEYS = 6  # heads whose keys are drawn: those with the largest β


class Keys(NamedTuple):
    unit: Float[np.ndarray, "T K"]
    beta: Float[np.ndarray, " T"]


class Gates(NamedTuple):
    start: int  # tokens before these
    tokens: list[str]
    heads: list[str]
    alpha: Float[np.ndarray, "H T"]
    beta: Float[np.ndarray, "H T"]
    keys: Mapping[str, Keys] = {}  # by head

    @property
    def eigenvalue(self) -> Float[np.ndarray, "H T"]:
        """Of the transition, along the key. Its other eigenvalues are α."""
        return self.alpha * (1 - self.beta)

    def records(self) -> list[Record]:
        values = {"alpha": self.alpha, "beta": self.beta, "eigenvalue": self.eigenvalue}
        return [
            {"place": self.start + t, "token": token, "head": head}
            | {name: round(float(array[h, t]), 6) for name, array in values.items()}
            for h, head in enumerate(self.heads)
            for t, token in enumerate(self.tokens)
        ]


class Choices(NamedTuple):
    """What the mixers gave to `show_choice`, each with shares of the shape [T, N]."""

    start: int  # tokens before these
    tokens: list[str]
    by_layer: list[tuple[int, Choice]]

    def records(self) -> list[Record]:
        return [
            {
                "place": self.start + t,
                "token": token,
                "layer": layer,
                "choice": choice.name,
                "alternative": label,
                "share": round(float(share), 6),
            }
            for layer, choice in self.by_layer
            for t, token in enumerate(self.tokens)
            for label, share in zip(choice.labels, choice.shares[t], strict=True)
        ]


class Probe(NamedTuple):
    """The model's answer, had the program ended after that many statements."""

    statements: int
    last: str
    expected: dict[str, str]
    values: dict[str, str]

    @property
    def wrong(self) -> list[str]:
        return [name for name, value in self.expected.items() if self.values[name] != value]


def draw_gates(gates: Gates, name: str) -> Figure:
    height = min(0.9 + 0.2 * len(gates.heads), 8)
    size = (max(7, 3 + 0.125 * len(gates.tokens)), 3 * height + 0.8)
    figure = Figure(figsize=size, layout="constrained")
    panels = [
        ("α: the share of the state that is kept", gates.alpha, "viridis", 0, 1),
        ("β: 1 overwrites along the key, and 2 reflects", gates.beta, "viridis", 0, 2),
        ("eigenvalue α(1 − β): −1 is a swap", gates.eigenvalue, "RdBu", -1, 1),
    ]
    every = -(-len(gates.heads) // _MOST_LABELS)
    for axes, (title, values, colours, low, high) in zip(figure.subplots(3), panels, strict=True):
        image = axes.imshow(
            values, colours, aspect="auto", vmin=low, vmax=high, interpolation="none"
        )
        figure.colorbar(image, ax=axes, pad=0.01, aspect=8)
        axes.set_title(title, fontsize=10, loc="left")
        axes.set_yticks(range(0, len(gates.heads), every), gates.heads[::every], fontsize=8)
        _token_axis(axes, gates.tokens)
    figure.suptitle(f"{name}: gates from token {gates.start:,}", parse_math=False)
    return figure


def draw_keys(gates: Gates, name: str) -> Figure:
    """For each head, β above the keys. A key fades with its β below 1, where it does less."""
    strongest = sorted(gates.keys, key=lambda head: -gates.keys[head].beta.max())[:_MOST_KEYS]
    heads = [head for head in gates.keys if head in strongest]
    size = (max(7, 2 + 0.125 * len(gates.tokens)), 4 * len(heads) + 0.5)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(2 * len(heads), height_ratios=[1, 4] * len(heads))
    for head, above, below in zip(heads, panels[::2], panels[1::2], strict=True):
        keys, beta = gates.keys[head]
        above.bar(range(len(beta)), beta, color="0.35")
        above.set(
            ylabel="β", ylim=(0, 2.1), yticks=(0, 1, 2), xticks=(), xlim=(-0.5, len(beta) - 0.5)
        )
        above.set_title(head, fontsize=10, loc="left")
        above.spines[["top", "right"]].set_visible(False)
        faded = keys.T * np.minimum(beta, 1)
        image = below.imshow(faded, "RdBu", aspect="auto", vmin=-1, vmax=1, interpolation="none")
        figure.colorbar(image, ax=below, pad=0.01, label="key × min(β, 1)")
        below.set_ylabel("entry of the key")
        _token_axis(below, gates.tokens)
    some = f", in {len(heads)} of {len(gates.keys)} heads" if len(heads) < len(gates.keys) else ""
    figure.suptitle(f"{name}: keys from token {gates.start:,}{some}", parse_math=False)
    return figure


def draw_choices(choices: Choices, name: str) -> Figure:
    shown = [(layer, _in_use(choice)) for layer, choice in choices.by_layer[:_MOST_CHOICES]]
    heights = [0.3 + 0.11 * min(len(choice.labels), _MOST_LABELS) for _, choice in shown]
    size = (max(7, 2 + 0.125 * len(choices.tokens)), sum(heights) + 0.9 * len(shown) + 0.5)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(len(shown), height_ratios=heights, squeeze=False)[:, 0]
    for axes, (layer, choice) in zip(panels, shown, strict=True):
        image = axes.imshow(
            choice.shares.T, "Blues", aspect="auto", vmin=0, vmax=1, interpolation="none"
        )
        axes.set_title(f"layer {layer}: {choice.name}", fontsize=10, loc="left", parse_math=False)
        every = -(-len(choice.labels) // _MOST_LABELS)
        ticks = range(0, len(choice.labels), every)
        axes.set_yticks(ticks, choice.labels[::every], fontsize=7, parse_math=False)
        _token_axis(axes, choices.tokens)
    figure.colorbar(image, ax=panels, pad=0.01, aspect=50, label="share")
    total = len(choices.by_layer)
    some = f", the first {len(shown)} of {total}" if len(shown) < total else ""
    figure.suptitle(f"{name}: choices from token {choices.start:,}{some}", parse_math=False)
    return figure


def _in_use(choice: Choice) -> Choice:
    """Without the alternatives that no token gives a visible share, unless that is all of them."""
    used = np.flatnonzero(choice.shares.max(axis=0) >= _VISIBLE_SHARE)
    if not len(used):
        return choice
    return Choice(choice.shares[:, used], choice.name, tuple(choice.labels[i] for i in used))


def _token_axis(axes: Axes, tokens: Sequence[str]) -> None:
    words = [" ".join(token.split())[:10] for token in tokens]
    axes.set_xticks(range(len(words)), words, rotation=90, fontsize=7, parse_math=False)


def draw_probes(probes: Sequence[Probe], name: str) -> Figure:
    names = list(dict.fromkeys(register for probe in probes for register in probe.expected))
    figure = Figure(figsize=(9, 1.9 + 0.28 * len(names)), layout="constrained")
    axes = figure.subplots()
    for wrong, style in (
        (False, {"c": "#0072B2", "s": 12}),
        (True, {"c": "#D55E00", "marker": "x"}),
    ):
        points = [
            (probe.statements, names.index(register))
            for probe in probes
            for register in probe.expected
            if (register in probe.wrong) == wrong
        ]
        if points:
            axes.scatter(*zip(*points, strict=True), label="wrong" if wrong else "right", **style)  # type: ignore[misc, arg-type]
    if first := next((probe for probe in probes if probe.wrong), None):
        label = f"first wrong, after {first.statements:,}"
        axes.axvline(first.statements, color="0.4", linestyle="--", linewidth=1, label=label)
    length_axis(axes, [probe.statements for probe in probes], apart=1.8)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlabel="statements read", ylim=(len(names) - 0.5, -0.5))
    axes.set_title(f"{name}: its answer, had the program ended there", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure
