"""The figures that `inspect` draws: values by token, norms, drift, and answers."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from statebench_jax.display import one_line
from statebench_jax.display.plots import COLOURS, length_axis, plain_axes
from statebench_jax.runs.inspection_drift import Drift
from statebench_jax.runs.inspection_probes import Probe
from statebench_jax.runs.inspection_records import StateNorm

_MOST_LABELS = 32  # on a panel's side
_LOGARITHMIC = 1e4  # the ratio of a panel's norms above which its scale is logarithmic


class Panel(NamedTuple):
    """N numbers at each token. They are drawn as colours, or as bars if there are no labels."""

    title: str
    values: Float[np.ndarray, "T N"]
    labels: Sequence[str] = ()
    colours: str = "viridis"
    limits: tuple[float, float] | None = None

    @property
    def inches(self) -> float:
        return max(0.7, 0.13 * min(len(self.labels), _MOST_LABELS))


def draw_panels(panels: Sequence[Panel], tokens: Sequence[str], heading: str) -> Figure:
    heights = [panel.inches for panel in panels]
    figure = _figure(heading, len(tokens), sum(heights) + 0.95 * len(panels))
    grid = figure.subplots(
        len(panels), 2, height_ratios=heights, width_ratios=[60, 1], squeeze=False
    )
    for panel, (axes, key) in zip(panels, grid, strict=True):
        values = np.ma.masked_invalid(panel.values.astype(float))
        if panel.labels:
            colours = matplotlib.colormaps[panel.colours].with_extremes(bad="0.6")
            image = axes.imshow(values.T, colours, aspect="auto", interpolation="nearest")
            image.set_clim(panel.limits)
            scale = figure.colorbar(image, cax=key).ax
            every = -(-len(panel.labels) // _MOST_LABELS)
            labels = [_short(label, 24) for label in panel.labels[::every]]
            axes.set_yticks(range(0, len(panel.labels), every), labels)
        else:
            axes.bar(range(len(tokens)), values[:, 0].filled(np.nan), color="0.35")
            axes.set_ylim(panel.limits)
            key.set_axis_off()
            scale = axes
        if panel.values.dtype.kind in "biu":
            scale.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        plain_axes(axes)
        key.tick_params(labelsize=8)
        lost = np.ma.count_masked(values)
        _title(axes, panel.title, f"; {lost:,} not finite" if lost else "")
        _token_axis(axes, tokens)
    return figure


def draw_norms(
    norms: Sequence[StateNorm], mixers: Sequence[str], tokens: Sequence[str], heading: str
) -> Figure:
    """A panel for each layer. `tokens`, if there are any, names the places from 1 on."""
    layers = [list(parts) for _, parts in itertools.groupby(norms, lambda norm: norm.layer)]
    figure = _figure(heading, len(tokens) + 16 if tokens else 56, 2.1 * len(layers))
    for axes, parts in zip(figure.subplots(len(layers), squeeze=False)[:, 0], layers, strict=True):
        layer, places = parts[0].layer, parts[0].tokens
        for index, part in enumerate(parts):
            shape = f" ({'×'.join(map(str, part.shape))})" if part.shape else ""
            style = {"color": COLOURS[index % len(COLOURS)], "marker": ".", "markersize": 3}
            label = _short(part.part, 32) + shape
            axes.plot(places - 1 if tokens else places, part.norms, lw=1, label=label, **style)
        values = np.array([part.norms for part in parts])
        sizes = values[np.isfinite(values) & (values > 0)]
        if len(sizes) and sizes.max() / _LOGARITHMIC > sizes.min():
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        else:
            axes.set_ylim(0, 1.08 * sizes.max(initial=0) or 1)
        axes.set_ylabel("norm")
        plain_axes(axes)
        if tokens:
            _token_axis(axes, tokens)
        else:
            length_axis(axes, _round_lengths(places[-1]), unit="tokens read", apart=3)
        lost = places[~np.isfinite(values).all(axis=0)]
        remark = f"; not finite at {len(lost):,} of {len(places):,} places" if len(lost) else ""
        _title(axes, f"layer {layer}: {mixers[layer]}", remark)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
    return figure


def draw_drift(drifts: Sequence[Drift], mixers: Sequence[str], heading: str) -> Figure:
    figure = _figure(heading, 56, 3)
    axes = figure.subplots()
    for index, drift in enumerate(drifts):
        label, colour = f"layer {drift.layer}: {mixers[drift.layer]}", COLOURS[index % len(COLOURS)]
        axes.plot(drift.tokens, drift.gaps, color=colour, marker=".", label=label)
    axes.axhline(1, color="0.4", linestyle="--", linewidth=1, label="unrelated states")
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.set_ylabel("gap")
    length_axis(axes, _round_lengths(drifts[0].tokens[-1])[1:], unit="tokens read", apart=3)
    plain_axes(axes)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
    return figure


def draw_probes(probes: Sequence[Probe], unit: str, heading: str) -> Figure:
    names = list(dict.fromkeys(register for probe in probes for register in probe.expected))
    figure = _figure(heading, 56, 1.4 + 0.28 * len(names))
    axes = figure.subplots()
    for label, colour, marker in (("right", COLOURS[0], "."), ("wrong", COLOURS[1], "x")):
        points = [
            (probe.statements, names.index(register))
            for probe in probes
            for register in probe.expected
            if (register in probe.wrong) == (label == "wrong")
        ]
        if points:
            places, rows = np.transpose(points)
            axes.scatter(places, rows, c=colour, marker=marker, label=label)
    if first := next((probe for probe in probes if probe.wrong), None):
        label = f"first wrong, after {first.statements:,}"
        axes.axvline(first.statements, color="0.4", linestyle="--", linewidth=1, label=label)
    length_axis(axes, [probe.statements for probe in probes], apart=1.8, unit=f"{unit}s read")
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    plain_axes(axes)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    return figure


def _figure(heading: str, columns: int, height: float) -> Figure:
    figure = Figure(figsize=(max(7, 2 + 0.125 * columns), height + 0.5), layout="constrained")
    figure.suptitle(_short(heading, 70), fontsize=11)
    return figure


def _title(axes: Axes, title: str, remark: str) -> None:
    axes.set_title(_short(title, 90) + remark, fontsize=9, loc="left")


def _token_axis(axes: Axes, tokens: Sequence[str]) -> None:
    words = [_short(" ".join(token.split()), 10) for token in tokens]
    upright = max(map(len, words[1:]), default=0) <= 1  # the first may be the instruction
    axes.set_xticks(range(len(words)), words, fontsize=7)
    for label in axes.get_xticklabels():
        label.set_rotation(0 if upright and len(label.get_text()) <= 1 else 90)
    axes.set_xlim(-0.5, len(words) - 0.5)


def _round_lengths(last: int) -> list[int]:
    return [*(10**power for power in range(len(str(last)))), last]


def _short(text: str, most: int) -> str:
    """The tables have the text whole."""
    text = one_line(text)
    return text if len(text) <= most else f"{text[: most - 1]}…"
