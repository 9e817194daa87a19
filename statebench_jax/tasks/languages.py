"""A language: words of symbols, with a label after each symbol."""

import collections
import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from statebench_jax.errors import StateBenchError

# Documents hold their numbers in 16 bits, and each symbol and label is a token.
MAX_SYMBOLS = 4096
MAX_LABELS = 32_000
UNKNOWN_LEVEL = "unknown"
UNASKED = -1  # in place of a label's number


class Word(NamedTuple):
    """Symbols, and the label after each, by their numbers in the language."""

    symbols: Int[np.ndarray, " n"]
    labels: Int[np.ndarray, " n"]


class Language:
    """A task of your own. Set `symbols` and `labels`, and write `sample`.

        class Balance(sb.Language):
            symbols = ("up", "down")
            labels = ("above", "level", "below")

            def sample(self, rng, length):
                steps = rng.choice([1, -1], length)
                symbols = ["up" if step > 0 else "down" for step in steps]
                return symbols, [self.labels[1 - np.sign(total)] for total in steps.cumsum()]

    Attributes:
      level: Its place in the hierarchy, where that is known.
      instruction: What a prompt says before the symbols. A language model needs the rules here.
        A docstring of the class serves too.
      digest: Of its definition. It is empty for a language of ours, which its name identifies.
      answer_name: What results and prompts call its answer.
    """

    symbols: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    name: str = ""
    level: str = UNKNOWN_LEVEL
    instruction: str = "Give the label after these symbols."
    digest: str = ""
    answer_name: str = "label"

    def sample(self, rng: np.random.Generator, length: int) -> tuple[list[str], list[str | None]]:
        """`length` symbols, and the label after each, drawn with `rng` alone.

        None asks for nothing there. The last label is never None.
        """
        symbols, labels = (numbers.tolist() for numbers in self.draw(rng, length))
        asked = [None if label == UNASKED else self.labels[label] for label in labels]
        return [self.symbols[symbol] for symbol in symbols], asked

    def fit_length(self, length: int) -> int:
        """The length to use in place of this one, where words have only some lengths."""
        return length

    def draw(self, rng: np.random.Generator, length: int) -> Word:
        """`sample` in numbers. Our own languages define this one, with NumPy."""
        raise NotImplementedError

    def draw_skewed(self, rng: np.random.Generator, length: int, skew: float) -> Word:
        """A word that favours some symbols of its own. A language that can only sample has none."""
        return self.draw(rng, length)

    def draw_many(
        self, rng: np.random.Generator, lengths: Int[np.ndarray, " P"], skew: float = 0.0
    ) -> Word:
        """Words of these lengths, end to end."""
        words = [
            self.draw_skewed(rng, length, skew) if skew else self.draw(rng, length)
            for length in lengths.tolist()
        ]
        return Word(*map(np.concatenate, zip(*words, strict=True)))

    def run(self, symbols: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        """The label after each symbol of a given word, and `UNASKED` where it has none.

        A language that can only sample knows none of them.
        """
        return np.full(len(symbols), UNASKED, np.int16)

    def __repr__(self) -> str:
        return f"<Language {self.name or type(self).__name__}>"


def check_names(symbols: Sequence[str], labels: Sequence[str]) -> None:
    """Refuse symbols and labels that a row, such as `a b a` and `= yes;`, could not hold."""
    for what, names, most in (("symbol", symbols, MAX_SYMBOLS), ("label", labels, MAX_LABELS)):
        least = 1 if what == "symbol" else 2
        if not least <= len(names) <= most:
            raise StateBenchError(f"it has {len(names):,} {what}s, but needs {least} to {most:,}.")
        for name, uses in collections.Counter(names).items():
            if uses > 1:
                raise StateBenchError(f"the {what} {name[:40]!r} is repeated.")
            if name.split() != [name]:
                raise StateBenchError(
                    f"the {what} {name[:40]!r} is empty or has a space, and spaces divide the "
                    "symbols of a row. Use _ instead."
                )
    if "=" in symbols and (clash := set(symbols) & {f"{label};" for label in labels}):
        raise StateBenchError(
            f"the symbols = and {min(clash)[:40]} would read as an answer. Rename one."
        )


def digest_of(*definition: object) -> str:
    return hashlib.sha256(json.dumps(definition, sort_keys=True).encode()).hexdigest()[:12]
