"""How an example can end, and what a group of them cost."""

import collections
import statistics
from collections.abc import Sequence

from statebench_jax.storage.files import Record

OUTCOMES = ("right", "wrong", "unparsed", "cut_off", "too_long", "failed")
RIGHT, WRONG, UNPARSED, CUT_OFF, TOO_LONG, FAILED = OUTCOMES
UNSCORED = (TOO_LONG, FAILED)  # they say nothing of the model's skill, and are in no denominator


def outcome_of(example: Record) -> str:
    return example.get("outcome") or (RIGHT if example["exact"] else WRONG)


def count_outcomes(examples: Sequence[Record]) -> Record:
    counts = collections.Counter(map(outcome_of, examples))
    return {name: counts[name] for name in OUTCOMES} | {"complete": not counts[FAILED]}


def count_usage(examples: Sequence[Record]) -> Record:
    """Total tokens, and the median seconds of a reply."""
    times = [e["seconds"] for e in examples if e.get("seconds") is not None]
    totals = {
        name: sum(example.get(name) or 0 for example in examples)
        for name in ("input_tokens", "output_tokens")
    }
    return totals | {"median_seconds": round(statistics.median(times), 3) if times else None}


def describe_outcomes(row: Record) -> str:
    """What a row holds besides right and wrong answers."""
    parts = [f"{row[name]} {name.replace('_', ' ')}" for name in OUTCOMES[2:] if row.get(name)]
    return ", ".join(parts) + ", so it is incomplete" * bool(row.get(FAILED))
