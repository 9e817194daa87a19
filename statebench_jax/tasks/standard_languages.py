"""The field's standard tasks, as `google-deepmind/neural_networks_chomsky_hierarchy` defines them.

That project labels only a whole word. Here every prefix that is a word has its label too.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from statebench_jax.tasks.automata import Automaton, skewed_choices
from statebench_jax.tasks.languages import UNASKED, Language, Word

_MODULUS = 5
_NUMBERS = tuple(map(str, range(_MODULUS)))
_PLUS, _MINUS, _TIMES, _OPEN, _CLOSE = range(_MODULUS, _MODULUS + 5)
_PAIRS = 3 * _MODULUS  # of a number and the operator after it

_PARITY = Automaton(
    "parity",
    symbols=("0", "1"),
    labels=("0", "1"),
    transitions=np.array([[0, 1], [1, 0]]),
    outputs=np.array([0, 1]),
    instruction="Count the ones, modulo 2.",
    shipped=True,
)

# After the start, a state is the first letter and the last: aa, ab, ba or bb.
_EVEN_PAIRS = Automaton(
    "even-pairs",
    symbols=("a", "b"),
    labels=("even", "odd"),
    transitions=np.array([[1, 4], [1, 2], [1, 2], [3, 4], [3, 4]]),
    outputs=np.array([0, 0, 1, 1, 0]),
    instruction="Count the pairs of neighbouring letters that differ, and answer even or odd.",
    shipped=True,
)

_CYCLE_NAVIGATION = Automaton(
    "cycle-navigation",
    symbols=("left", "stay", "right"),
    labels=_NUMBERS,
    transitions=(np.arange(_MODULUS)[:, None] + [-1, 0, 1]) % _MODULUS,
    outputs=np.arange(_MODULUS),
    instruction=(
        "Start at 0 on a cycle of the places 0 to 4, where right adds 1, left subtracts 1 and stay "
        "does nothing. Give the place after these moves."
    ),
    shipped=True,
)


class _Arithmetic(Automaton):
    """`1 + 2 * 3` has the labels 1, 3 and 2 at its numbers, and none at its operators.

    A state is whether a number came last, the sum of the finished terms, and the term so far.
    One more state takes all that is not an expression.
    """

    def __init__(self) -> None:
        shape = (2, _MODULUS, _MODULUS)

        def state(after_number: int, total: int, term: int) -> int:
            # The term is counted from 1, so that state 0 is the start.
            return int(np.ravel_multi_index((after_number, total, term - 1), shape, mode="wrap"))

        broken = int(np.prod(shape))
        transitions = np.full((broken + 1, _TIMES + 1), broken)
        outputs = np.full(broken + 1, UNASKED)
        for total, term in itertools.product(range(_MODULUS), repeat=2):
            before, after, value = state(0, total, term), state(1, total, term), total + term
            transitions[before, :_PLUS] = [state(1, total, term * n) for n in range(_MODULUS)]
            transitions[after, _PLUS:] = state(0, value, 1), state(0, value, -1), before
            outputs[after] = value % _MODULUS
        super().__init__(
            "modular-arithmetic",
            (*_NUMBERS, *"+-*"),
            _NUMBERS,
            transitions,
            outputs,
            instruction="Work out this expression modulo 5, with * first. Answer from 0 to 4.",
            shipped=True,
        )

    def fit_length(self, length: int) -> int:
        return length if length % 2 else length - 1

    def draw(self, rng: np.random.Generator, length: int) -> Word:
        return self._spell(rng.integers(_PAIRS, size=(length + 1) // 2, dtype=np.int16), length)

    def draw_skewed(self, rng: np.random.Generator, length: int, skew: float) -> Word:
        return self._spell(skewed_choices(rng, _PAIRS, (length + 1) // 2, skew), length)

    def _spell(self, pairs: Int[np.ndarray, " pairs"], length: int) -> Word:
        symbols = np.empty(length, np.int16)
        symbols[::2], symbols[1::2] = pairs % _MODULUS, _PLUS + pairs[: length // 2] // _MODULUS
        return Word(symbols, self.run(symbols))


class _Brackets(Language):
    """`( ( 1 - 3 ) * - 2 )` has the label 4 at its end, where it is first a whole expression.

    The four shortest expressions are `2`, `- 2`, `( 2 )` and `( - 2 )`. A longer one is
    `( LEFT + RIGHT )`, with any operator, and a left part of any length that fits.
    """

    name = "modular-arithmetic-brackets"
    symbols = (*_NUMBERS, *"+-*()")
    labels = _NUMBERS
    instruction = "Work out this expression with brackets modulo 5. Answer from 0 to 4."

    def draw(self, rng: np.random.Generator, length: int) -> Word:
        word, fractions = bytearray(length), _fractions(rng, min(length, 4096))
        spans = [(0, length)]
        while spans:
            start, stop = spans.pop()
            if stop - start > 2:
                word[start], word[stop - 1] = _OPEN, _CLOSE
                start, stop = start + 1, stop - 1
            if stop - start > 2:
                middle = start + 1 + int(next(fractions) * (stop - start - 2))
                word[middle] = _PLUS + int(next(fractions) * 3)
                spans += (start, middle), (middle + 1, stop)
            else:
                word[start] = _MINUS  # which the number replaces, if it stands alone
                word[stop - 1] = int(next(fractions) * _MODULUS)
        symbols = np.frombuffer(word, np.uint8).astype(np.int16)
        return Word(symbols, self.run(symbols))

    def run(self, symbols: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        labels = np.full(len(symbols), UNASKED, np.int16)
        total, term, after_value = 0, 1, False
        outer: list[tuple[int, int]] = []  # the total and term around each open bracket
        for place, symbol in enumerate(symbols.astype(np.uint8).tobytes()):
            if not after_value and symbol < _MODULUS:
                term, after_value = term * symbol % _MODULUS, True
            elif not after_value and symbol == _MINUS:
                term = -term
            elif not after_value and symbol == _OPEN:
                outer.append((total, term))
                total, term = 0, 1
            elif after_value and symbol == _CLOSE and outer:
                value = total + term
                total, term = outer.pop()
                term = term * value % _MODULUS
            elif after_value and symbol == _TIMES:
                after_value = False
            elif after_value and symbol in (_PLUS, _MINUS):
                total, term, after_value = total + term, 1 if symbol == _PLUS else -1, False
            else:
                break
            if after_value and not outer:
                labels[place] = (total + term) % _MODULUS
        return labels


def _fractions(rng: np.random.Generator, at_once: int) -> Iterator[float]:
    while True:
        yield from rng.random(at_once).tolist()


STANDARD_LANGUAGES: dict[str, Language] = {
    language.name: language
    for language in (_PARITY, _EVEN_PAIRS, _CYCLE_NAVIGATION, _Arithmetic(), _Brackets())
}
