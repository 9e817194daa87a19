"""Comparing two models on the rows that both scored."""

import collections
import itertools
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from statebench_jax.display import aligned
from statebench_jax.storage.files import Record

ALL = "all"
LEVEL = 0.05
_DRAWS = 20_000
_ALL_PAIRS_UP_TO = 4  # models. Of more, each is compared with the best alone.


class Score(NamedTuple):
    group: str
    row: str  # the same for the same question
    unit: str  # rows of one unit, such as one program at four levels, are not independent
    value: float


def scores_of(examples: Iterable[Record]) -> list[Score]:
    """From the lines of any examples.jsonl."""
    found = []
    for e in examples:
        if "score" in e:
            score = Score(e["group"], e["row"], e.get("unit") or e["row"], e["score"])
        else:
            program = e.get("example_id", "").partition("--")[0] or e["row"]
            score = Score(e["level"], f"{e['row']} {e['index']}", program, e["exact"])
        if score.value is not None:
            found.append(score)
    return found


def mean_interval(values: Sequence[float]) -> tuple[float | None, ...]:
    """The mean, with its 95% interval by Student's t."""
    from scipy import stats

    if len(values) < 2:
        return (values[0] if values else None), None, None
    mean, error = statistics.fmean(values), statistics.stdev(values) / math.sqrt(len(values))
    half = float(stats.t.ppf(0.975, len(values) - 1)) * error
    return tuple(round(value, 6) for value in (mean, mean - half, mean + half))


def sign_flip_p(differences: Sequence[float]) -> float:
    """The chance of so large a sum, either way, if each difference's sign were a coin's.

    For right and wrong answers this is McNemar's exact test.
    """
    from scipy import stats

    moved = np.array([each for each in differences if abs(each) > 1e-12])
    if not len(moved):
        return 1.0
    if np.allclose(abs(moved), abs(moved[0])):
        return float(stats.binomtest(int((moved > 0).sum()), len(moved)).pvalue)
    rng, seen = np.random.default_rng(0), abs(moved.sum()) - 1e-9
    draws = (rng.choice([-1.0, 1.0], (_DRAWS // 100, len(moved))) @ moved for _ in range(100))
    return (1 + sum(int((abs(sums) >= seen).sum()) for sums in draws)) / (1 + _DRAWS)


def _by_row(scores: Iterable[Score]) -> dict[tuple[str, str, str], float]:
    """Repeats and seeds are averaged."""
    values = collections.defaultdict(list)
    for score in scores:
        values[score[:3]].append(float(score.value))
    return {key: statistics.fmean(each) for key, each in values.items()}


def compare(models: Mapping[str, Sequence[Score]], lower_is_better: bool = False) -> list[Record]:
    """A row for each pair of models, over all the rows that they share and then by group."""
    rows, sign = [], -1 if lower_is_better else 1
    scored = {name: _by_row(scores) for name, scores in models.items() if scores}
    groups = list(dict.fromkeys(key[0] for each in scored.values() for key in each))
    for group in [ALL, *groups] if len(groups) > 1 else groups:
        within = {
            name: {key: value for key, value in each.items() if group in (ALL, key[0])}
            for name, each in scored.items()
        }
        names = [name for name in within if within[name]]
        pairs = list(itertools.combinations(names, 2))
        if len(names) > _ALL_PAIRS_UP_TO:
            best = max(names, key=lambda name: sign * statistics.fmean(within[name].values()))
            pairs = [(best, name) for name in names if name != best]
        for a, b in pairs:
            if gaps := {k: v - within[b][k] for k, v in within[a].items() if k in within[b]}:
                rows.append({"group": group, "a": a, "b": b} | _judge(gaps, a, b, sign))
    return rows


def _judge(gaps: Mapping[tuple[str, str, str], float], a: str, b: str, sign: int) -> Record:
    by_unit: dict[str, float] = collections.defaultdict(float)
    for (*_, unit), gap in gaps.items():
        by_unit[unit] += gap
    scaled = [total * len(by_unit) / len(gaps) for total in by_unit.values()]
    (difference, low, high), p = mean_interval(scaled), sign_flip_p(scaled)
    leader = a if sign * sum(scaled) > 0 else b
    return {
        "rows": len(gaps),
        "a_better": sum(sign * gap > 0 for gap in gaps.values()),
        "b_better": sum(sign * gap < 0 for gap in gaps.values()),
        "difference": difference,
        "low": low,
        "high": high,
        "p": round(p, 6),
        "verdict": f"{leader} is better" if p < LEVEL else "too close to call",
    }


def with_interval(mean: float | None, low: float | None, high: float | None) -> str:
    if mean is None:
        return ""
    digits = 3 if max(abs(mean), abs(low or 0), abs(high or 0)) < 10 else 1
    interval = "" if low is None else f" [{low:.{digits}f}, {high:.{digits}f}]"
    return f"{mean:.{digits}f}{interval}"


def comparison_lines(rows: Sequence[Record]) -> list[list[str]]:
    """A header, and a line for each row."""
    header = ["rows of", "A", "B", "verdict", "rows", "A better", "B better", "A − B", "p"]
    body = [
        [
            *(str(r[name]) for name in ("group", "a", "b", "verdict", "rows")),
            *(str(r[name]) for name in ("a_better", "b_better")),
            with_interval(r["difference"], r["low"], r["high"]),
            f"{r['p']:.3f}",
        ]
        for r in rows
    ]
    return [header, *body]


def comparison_text(rows: Sequence[Record]) -> str:
    return "\n".join(aligned(comparison_lines(rows), left=4))
