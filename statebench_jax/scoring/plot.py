"""The extrapolation plot: accuracy against length, with a panel for each condition."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from statebench_jax.scoring.table import by_condition
from statebench_jax.storage.files import Record

_MOST_PANELS = 24  # those with the most lengths
# Colours that stay apart in colour blindness (Okabe and Ito), with a marker each for print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
_STYLES: dict[str, Record] = {
    "choice": {"label": "choice", "color": "#E69F00", "marker": "s", "markersize": 8},
    "per_variable": {"label": "per variable", "color": "#009E73", "marker": "^", "linestyle": ":"},
    "exact": {"label": "exact", "color": "#0072B2", "marker": "o", "markersize": 4},
}


def model_style(index: int) -> Record:
    """Seven colours and nine markers give 63 models a look of their own."""
    return {"color": _COLOURS[index % 7], "marker": "osD^vPX<>"[index % 9], "markersize": 4.5}


def draw(rows: Sequence[Record], title: str, trained: tuple[int, int] | None) -> Figure:
    """`trained` is the range of lengths to shade."""
    conditions = by_condition(rows)
    if len(conditions) > _MOST_PANELS:
        title += f"\n{_MOST_PANELS} of {len(conditions)} conditions; the table has them all"
        kept = sorted(conditions, key=lambda caption: -len(conditions[caption]))[:_MOST_PANELS]
        conditions = {caption: cells for caption, cells in conditions.items() if caption in kept}
    columns = min(2, len(conditions))
    lines = -(-len(conditions) // columns)
    figure = Figure(figsize=(7.5 * columns, 3.6 * lines + 0.7), layout="constrained")
    for index, (caption, cells) in enumerate(conditions.items(), 1):
        axes = figure.add_subplot(lines, columns, index)
        axes.set_title(caption, fontsize=9, color="0.3", parse_math=False)
        _draw_panel(axes, cells, trained)
    figure.suptitle(title, parse_math=False)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(
        handles[::-1], labels[::-1], loc="outside lower center", ncols=5, frameon=False, fontsize=9
    )
    return figure


def _draw_panel(axes: Axes, cells: Sequence[Record], trained: tuple[int, int] | None) -> None:
    lengths = [max(1, cell["assignments"]) for cell in cells]
    if trained:
        axes.axvspan(*trained, color="0.9", label="training range", zorder=0)
    if odds := [cell["chance"] for cell in cells if cell["chance"]]:
        axes.axhline(max(odds), color="0.4", linestyle="--", linewidth=1, label="choice by chance")
    for metric, style in _STYLES.items():
        scores, low, high = (
            np.array([cell[metric + end] for cell in cells], float) for end in ("", "_low", "_high")
        )
        if metric != "exact" and np.isnan(scores).all():
            continue
        (line,) = axes.plot(lengths, scores)
        line.set(**style)
        if metric != "per_variable":
            axes.fill_between(lengths, low, high, color=line.get_color(), alpha=0.16, linewidth=0)
            if len(cells) == 1:  # a band needs two points
                axes.vlines(lengths, low, high, color=line.get_color(), alpha=0.3, linewidth=8)
    length_axis(axes, lengths, trained or ())
    axes.set(ylabel="accuracy, with 95% intervals", ylim=(-0.03, 1.04))
    axes.spines[["top", "right"]].set_visible(False)


def length_axis(
    axes: Axes, lengths: Sequence[int], more: Sequence[int] = (), apart: float = 2.5
) -> None:
    """A logarithmic axis, with ticks at those lengths that are a factor `apart`."""
    axes.set_xscale("log", base=2)
    ticks = [max(lengths)]
    for length in sorted({*lengths, *more}):
        if all(max(length, tick) >= apart * min(length, tick) for tick in ticks):
            ticks.append(length)
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.set_xlabel("assignments")


def to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()
