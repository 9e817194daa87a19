"""From what was recorded to the files that `inspect` writes."""

import io
import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from statebench_jax.display import to_csv
from statebench_jax.display.plots import to_png
from statebench_jax.models.shown import Choice, Gates, Keys
from statebench_jax.runs.inspection_drift import Drift
from statebench_jax.runs.inspection_plots import Panel, draw_drift, draw_norms, draw_panels
from statebench_jax.runs.inspection_records import ShownArray, ShownValue, StateNorm, Window
from statebench_jax.storage.files import Record
from statebench_jax.storage.paths import safe_name

_PANELS_A_FIGURE = 12
_MOST_DRAWN = 256  # entries at each token
_MOST_LISTED = 1024  # entries at each token, in a CSV file
_MOST_KEYS = 6  # heads whose keys are drawn: those with the largest β
_VISIBLE_SHARE = 0.01
_NAME_BYTES = 80  # of a user's text, in a file's name


class Files:
    """The contents of each file by its name, and a sentence for each thing that has no plot."""

    def __init__(self, window: Window, title: str):
        self._window, self._title = window, title
        self.contents: dict[str, bytes] = {}
        self.notes = list(window.refused)

    def add_norms(self, norms: Sequence[StateNorm], mixers: Sequence[str]) -> None:
        if stateless := sorted(set(range(len(mixers))) - {norm.layer for norm in norms}):
            self.notes.append(f"The state is empty in layer {', '.join(map(str, stateless))}.")
        if not norms:
            return
        figure = draw_norms(norms, mixers, (), f"The norm of the state ({self._title})")
        self.contents["state.png"] = to_png(figure)
        start, tokens = self._window.start, self._window.tokens
        inside = (start < norms[0].tokens) & (norms[0].tokens <= start + len(tokens))
        if inside.any():
            near = [
                n._replace(tokens=n.tokens[inside] - start, norms=n.norms[inside]) for n in norms
            ]
            figure = draw_norms(near, mixers, tokens, self._heading("The norm of the state"))
            self.contents["state-by-token.png"] = to_png(figure)
        self.contents["state.csv"] = to_csv(
            [
                {"tokens_read": n, "layer": part.layer, "mixer": mixers[part.layer]}
                | {"part": part.part, "norm": norm}
                for part in norms
                for n, norm in zip(part.tokens, part.norms, strict=True)
            ]
        ).encode()

    def add_drift(self, drifts: Sequence[Drift], mixers: Sequence[str]) -> None:
        if not drifts:
            return
        heading = f"The state's gap from that of a short twin ({self._title})"
        self.contents["drift.png"] = to_png(draw_drift(drifts, mixers, heading))
        self.contents["drift.csv"] = to_csv(
            [
                {"tokens_read": n, "layer": drift.layer, "mixer": mixers[drift.layer], "gap": gap}
                for drift in drifts
                for n, gap in zip(drift.tokens, drift.gaps, strict=True)
            ]
        ).encode()
        self.notes += map(str, drifts)

    def add_shown(self) -> None:
        """Gates, keys and choices have their own scales. Anything else is plotted by its name."""
        by_kind: dict[type | None, list[ShownValue]] = {}
        for value in self._window.shown:
            by_kind.setdefault(_known_kind(value), []).append(value)
        if Gates in by_kind:
            self._add_gates(by_kind[Gates])
        if Keys in by_kind:
            self._add_keys(by_kind[Keys])
        if Choice in by_kind:
            self._add_choices(by_kind[Choice])
        self._add_others([array for value in by_kind.get(None, ()) for array in value.arrays])
        if self._window.arrays:
            self.contents["shown.npz"] = _to_npz(self._window)

    def _add_gates(self, shown: Sequence[ShownValue]) -> None:
        log_decays, betas = zip(*(value.arrays for value in shown), strict=True)
        heads = [head for beta in betas for head in _heads(beta)]
        alpha = np.exp(np.hstack([array.values for array in log_decays]))
        beta = np.hstack([array.values for array in betas])
        eigenvalue = alpha * (1 - beta)  # of the transition, along the key. Its others are α.
        panels = [
            Panel("α: the share of the state that is kept", alpha, heads, limits=(0, 1)),
            Panel("β: 1 overwrites along the key, and 2 reflects", beta, heads, limits=(0, 2)),
            Panel("eigenvalue α(1 − β): −1 is a swap", eigenvalue, heads, "RdBu", (-1, 1)),
        ]
        self._plot("gates", "Gates", panels)
        self.contents["gates.csv"] = to_csv(
            [
                token
                | {"head": head, "alpha": alpha[t, h], "beta": beta[t, h]}
                | {"eigenvalue": eigenvalue[t, h]}
                for h, head in enumerate(heads)
                for t, token in self._tokens()
            ]
        ).encode()

    def _add_keys(self, shown: Sequence[ShownValue]) -> None:
        """For each head, β above the keys. A key fades with its β below 1, where it does less."""
        heads = [
            (head, keys.values[:, h], beta.values[:, h, None])
            for keys, beta in (value.arrays for value in shown)
            for h, head in enumerate(_heads(beta))
        ]
        strongest = np.argsort([-beta.max() for *_, beta in heads], kind="stable")[:_MOST_KEYS]
        panels = []
        for head, keys, beta in (heads[index] for index in sorted(strongest)):
            faded, entries = keys * np.minimum(beta, 1), _entries(keys)
            panels.append(Panel(f"{head}: β", beta, limits=(0, 2.1)))
            panels.append(Panel("the key's entries × min(β, 1)", faded, entries, "RdBu", (-1, 1)))
        some = f" of {len(strongest)} in {len(heads)} heads" if len(heads) > _MOST_KEYS else ""
        self._plot("keys", f"Keys{some}", panels)

    def _add_choices(self, shown: Sequence[ShownValue]) -> None:
        panels, records = [], []
        for choice, ((layer, _, shares, _),) in shown:
            labels = list(map(str, choice.labels))
            used = np.flatnonzero(shares.max(axis=0) >= _VISIBLE_SHARE)
            used = used if len(used) else np.arange(len(labels))
            title, names = f"layer {layer}: {choice.name}", [labels[index] for index in used]
            panels.append(Panel(title, shares[:, used], names, "Blues", (0, 1)))
            records += [
                token
                | {"layer": layer, "choice": choice.name, "alternative": label, "share": share}
                for t, token in self._tokens()
                for label, share in zip(labels, shares[t], strict=True)
            ]
        self._plot("choices", "Choices", panels)
        self.contents["choices.csv"] = to_csv(records).encode()

    def _add_others(self, arrays: Sequence[ShownArray]) -> None:
        by_name: dict[str, list[ShownArray]] = {}
        unplotted: dict[str, list[str]] = {}
        for array in arrays:
            if array.by_token and array.values.size:
                by_name.setdefault(array.name, []).append(array)
            else:
                cause = "no entries" if array.by_token else "no axis of tokens"
                unplotted.setdefault(cause, []).append(f"'{array.name}'")
        for cause, names in unplotted.items():
            self.notes.append(
                f"Only in shown.npz, with {cause}: {', '.join(dict.fromkeys(names))}."
            )
        for name, layers in by_name.items():
            panels = [panel for array in layers for panel in _panels(array)]
            stem = self._plot(f"shown-{_safe(name)}", name, panels)
            if all(array.values[0].size <= _MOST_LISTED for array in layers):
                records = [record for array in layers for record in self._records(array)]
                self.contents[f"{stem}.csv"] = to_csv(records).encode()
            else:
                self.notes.append(
                    f"'{name}' has over {_MOST_LISTED:,} entries a token, so it is in shown.npz "
                    "and has no CSV file."
                )

    def _records(self, array: ShownArray) -> Iterator[Record]:
        entries, is_complex = _entries(array.values), np.iscomplexobj(array.values)
        for t, token in self._tokens():
            for entry, x in zip(entries, np.ravel(array.values[t]), strict=True):
                value = {"real": x.real, "imaginary": x.imag} if is_complex else {"value": x}
                yield token | {"layer": array.layer, "name": array.name, "entry": entry} | value

    def _tokens(self) -> Iterator[tuple[int, Record]]:
        for t, token in enumerate(self._window.tokens):
            yield t, {"place": self._window.start + t, "token": token}

    def _heading(self, subject: str) -> str:
        return f"{subject}, from token {self._window.start:,} ({self._title})"

    def _plot(self, stem: str, subject: str, panels: Sequence[Panel]) -> str:
        """In as many figures as the panels need. It returns the stem that the first one got."""
        heading, stems = self._heading(subject), []
        for first in range(0, len(panels), _PANELS_A_FIGURE):
            stems.append(_unused(stem, [name.rpartition(".")[0] for name in self.contents]))
            some = panels[first : first + _PANELS_A_FIGURE]
            figure = draw_panels(some, self._window.tokens, heading)
            self.contents[f"{stems[-1]}.png"] = to_png(figure)
        return stems[0]


def _known_kind(value: ShownValue) -> type | None:
    """`Gates`, `Keys` or `Choice`, if the value is one and has the shapes that they state."""
    if not all(a.by_token and a.values.size and np.isrealobj(a.values) for a in value.arrays):
        return None
    match value.given, [array.values.shape[1:] for array in value.arrays]:
        case Gates(), [(decays,), (heads,)] if decays == heads:
            return Gates
        case Keys(), [(keys, _), (heads,)] if keys == heads:
            return Keys
        case Choice(labels=labels), [(shares,)] if shares == len(labels):
            return Choice
    return None


def _heads(beta: ShownArray) -> list[str]:
    return [f"layer {beta.layer}, head {head}" for head in range(beta.values.shape[1])]


def _entries(values: np.ndarray) -> list[str]:
    """The index of each entry at a token, as in "[2, 0]" for a matrix. One number has none."""
    indices = np.ndindex(values.shape[1:])
    return [str(list(at)) if len(at) > 1 else "".join(map(str, at)) for at in indices]


def _panels(array: ShownArray) -> list[Panel]:
    shape, title = array.values.shape[1:], f"layer {array.layer}"
    values = array.values.reshape(len(array.values), -1)
    labels = _entries(array.values) if values.shape[1] > 1 else []
    if len(shape) > 1:
        title += f", {'×'.join(map(str, shape))} at each token"
    if len(labels) > _MOST_DRAWN:
        title += f", the {_MOST_DRAWN} of {len(labels):,} entries that vary most"
        spread = np.where(np.isfinite(values), values, 0).astype(complex).std(axis=0)
        kept = np.sort(np.argsort(-spread, kind="stable")[:_MOST_DRAWN])
        values, labels = values[:, kept], [labels[index] for index in kept]
    if np.iscomplexobj(values):
        return [
            Panel(f"{title}: magnitude", np.abs(values), labels, limits=_range(np.abs(values))),
            Panel(f"{title}: phase", np.angle(values), labels, "twilight", (-np.pi, np.pi)),
        ]
    if values.dtype == bool:
        return [Panel(f"{title}: true is 1", values, labels, "Blues", (0, 1))]
    low, high = _range(values)
    if low < 0 and labels:
        return [Panel(title, values, labels, "RdBu", (min(low, -high), max(high, -low)))]
    return [Panel(title, values, labels, limits=(low, high))]


def _range(values: np.ndarray) -> tuple[float, float]:
    """Of the finite values, with 0."""
    finite = values[np.isfinite(values)]
    low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
    return (low, high) if low < high else (0, 1)


def _to_npz(window: Window) -> bytes:
    arrays = {"format_version": np.array(1), "tokens": np.array(window.tokens)}
    arrays["places"] = window.start + np.arange(len(window.tokens))
    for array in window.arrays:  # each name is that of a file within the archive
        arrays[_unused(f"layer{array.layer}-{_safe(array.name)}", arrays)] = array.values
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def _safe(name: str) -> str:
    return safe_name(name).encode()[:_NAME_BYTES].decode(errors="ignore").strip("_") or "_"


def _unused(stem: str, taken: Collection[str]) -> str:
    """`stem`, or else that with a number. Some file systems ignore case."""
    folded = {name.casefold() for name in taken}
    numbered = (f"{stem}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([stem], numbered) if name.casefold() not in folded)
