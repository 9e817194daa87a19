"""Drift: how far the state after a long row is from that after a short way to the same place."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from statebench_jax.cluster import sharding
from statebench_jax.data.pairs import shared_lines
from statebench_jax.runs.run import Run
from statebench_jax.scoring.prefixes import askable_places, truncated
from statebench_jax.scoring.streaming import Streamer
from statebench_jax.tasks import Document
from statebench_jax.tasks.twins import has_twins, twin_of
from statebench_jax.training.consistency import gaps, memories

_SHORTEST = 16  # statements or symbols beyond those that a twin shares
_GROWTH = 2**0.5
_FEWEST_PLACES = 3
_LOST = 0.5  # a gap so wide that it soon stops growing


class Drift(NamedTuple):
    """A layer's gap after each number of tokens. Unrelated states have a gap of 1."""

    layer: int
    tokens: Int[np.ndarray, " P"]
    gaps: Float[np.ndarray, " P"]

    def growth(self) -> tuple[float, float] | None:
        """The c and p of gap = c × tokens^p. Errors that average out give p = ½, and a bias 1."""
        kept = np.logical_and.accumulate(self.gaps < _LOST) & (self.gaps > 0)
        if kept.sum() < _FEWEST_PLACES:
            return None
        power, log_first = np.polyfit(np.log(self.tokens[kept]), np.log(self.gaps[kept]), 1)
        return float(np.exp(log_first)), float(power)

    def __str__(self) -> str:
        opening = f"Layer {self.layer}'s state"
        if growth := self.growth():
            return f"{opening} drifts by about {growth[0]:.1e} × tokens^{growth[1]:.2f}."
        return f"{opening} has a gap of {self.gaps[-1]:.2g} after {self.tokens[-1]:,} tokens."


def record_drift(run: Run, document: Document) -> list[Drift]:
    """Of each layer whose state differs from its twin's, at places along a row."""
    shared, askable = shared_lines(run.model.config), askable_places(document)
    wanted = shared + _SHORTEST * _GROWTH ** np.arange(50)
    if not has_twins(document.format) or not len(askable) or askable[-1] < wanted[_FEWEST_PLACES]:
        return []
    places = np.unique(askable[askable.searchsorted(np.minimum(wanted, askable[-1]))])

    def prefix(document: Document) -> Int[np.ndarray, " T"]:
        tokens, _, length = run.encoder.encode(document)
        return tokens[:length]

    streamer = Streamer(run.model, run.params, run.mesh, run.settings.eval.segment)
    rows, rng = 2 * sharding.shards(run.mesh, "batch"), np.random.default_rng(0)
    capacity, read, found = streamer.capacity(len(prefix(document)), 0), [], []
    for place in places:
        start = truncated(document, place)
        pair = [prefix(start), prefix(twin_of(rng, start, shared))]
        read.append(len(pair[0]))
        found.append(jax.device_get(memories(run.model, streamer.read(pair, rows, capacity).state)))

    drifts = []
    for layer, by_place in enumerate(zip(*found, strict=True)):
        widest = np.zeros(len(read))
        for array in map(jnp.stack, zip(*by_place, strict=True)):
            widest = np.maximum(widest, gaps(array[:, 0], array[:, 1]))
        if widest.any():
            drifts.append(Drift(layer, np.array(read), widest))
    return drifts
