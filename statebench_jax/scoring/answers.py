"""Asking a model that reads our tokens: the score of each choice, and its greedy answer."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from statebench_jax.config import several
from statebench_jax.config.schema import Task
from statebench_jax.data.encoding import Encoded, Encoder, Speller
from statebench_jax.data.tokenizers import UNKNOWN, CompactTokenizer
from statebench_jax.scoring.questions import Question, Reply
from statebench_jax.tasks import Document
from statebench_jax.tasks.program import MAX_VARIABLES

Tokens = Int[np.ndarray, " _"]


class Continuation(NamedTuple):
    """What the model expects after each token of a continuation."""

    best: Int[np.ndarray, "B A"]  # the likeliest next token
    log_probability: Float[np.ndarray, "B A"]  # of the token that does come next


# It runs a piece for each row, after that row's prefix. A row with nothing to ask has an empty one.
Continue = Callable[[list[list[int]]], Continuation]


class Answer:
    """One row's choices as tokens, and its greedy answer as it is written.

    Each value follows the model's own earlier ones, since the true ones would give later values
    away by elimination. Scoring the choices has often shown the next token already: the model
    is causal, so what it expects after some tokens does not depend on the rest of that choice.
    """

    def __init__(self, speller: Speller, question: Question, opening: int):
        self._speller, self.opening = speller, opening
        document = question.document
        self.choices = [speller.completion(document, choice) for choice in question.choices]
        self._cues = _supplied_runs(speller.completion(document, np.zeros_like(document.answer)))
        supplied = sum(map(len, self._cues))
        self.longest = 1 + supplied + document.answers * speller.max_value_tokens
        self.values: list[str] = []
        self._count = document.answers
        self._written, self._value = [opening, *self._cues[0]], list[int]()
        self._next: dict[tuple[int, ...], int] = {}

    def remember(self, tokens: list[int], best: Int[np.ndarray, " A"]) -> None:
        for end in range(len(tokens)):
            self._next.setdefault(tuple(tokens[: end + 1]), int(best[end]))

    def write_on(self) -> list[int]:
        """Write as far as is known. Returns the tokens to run next, or none when finished."""
        while len(self.values) < self._count:
            token = self._next.get(tuple(self._written))
            if token is None:
                return list(self._written)
            self._written.append(token)
            self._value.append(token)
            if self._speller.value_is_complete(self._value):
                self.values.append(self._speller.read_value(self._value))
                self._written += self._cues[len(self.values)]
                self._value = []
        return []


def _supplied_runs(completion: Encoded) -> list[list[int]]:
    """The tokens before each value, and those after the last."""
    runs: list[list[int]] = [[]]
    for token, is_value in zip(completion.tokens.tolist(), completion.is_value, strict=True):
        if not is_value:
            runs[-1].append(token)
        elif runs[-1]:
            runs.append([])
    return runs


def pose(encoder: Encoder, questions: Sequence[Question]) -> tuple[list[Tokens], list[Answer]]:
    """Each prefix comes without its last token, whose output predicts the answer's first."""
    prefixes, answers = [], []
    for question in questions:
        speller = encoder.speller(question.document.format)
        tokens, _, length = speller.encode(question.document)
        prefixes.append(tokens[: length - 1])
        answers.append(Answer(speller, question, int(tokens[length - 1])))
    return prefixes, answers


def replies_to(answers: Sequence[Answer], go_on: Continue, loss_on: str) -> list[Reply]:
    """A choice is scored on the tokens that the model's loss covered."""

    def run(pieces: list[list[int]]) -> Continuation:
        continuation = go_on(pieces)
        for answer, piece, best in zip(answers, pieces, continuation.best, strict=False):
            answer.remember(piece, best)
        return continuation

    scores: list[list[float]] = [[] for _ in answers]
    for choices in itertools.zip_longest(*(answer.choices for answer in answers)):
        pieces: list[list[int]] = [choice.tokens.tolist() if choice else [] for choice in choices]
        continuation = run([[a.opening, *piece] for a, piece in zip(answers, pieces, strict=True)])
        for row, choice in enumerate(choices):
            if choice:
                logs = continuation.log_probability[row, : len(choice.tokens)]
                scored = logs if loss_on == "all" else logs[choice.is_value]
                scores[row].append(float(scored.mean()))
    while any(waiting := [answer.write_on() for answer in answers]):
        run(waiting)
    return [Reply(a.values, s) for a, s in zip(answers, scores, strict=True)]


def unfamiliar_in(
    document: Document, encoder: Encoder, task: Task, seen: Bool[np.ndarray, " vocab"]
) -> set[tuple[str, str]]:
    """What it holds that is new to a model that trained on `task` and has `seen` those tokens."""
    tokenizer, trained = encoder.tokenizer, max(several(task.variables))
    named = document.queried[(trained < document.queried) & (document.queried <= MAX_VARIABLES)]
    names = {document.format.registers[register] for register in named}
    present = np.flatnonzero(np.bincount(encoder.encode(document).tokens))
    words: set[str] = set()
    if isinstance(tokenizer, CompactTokenizer) and present[0] == UNKNOWN:
        prefix, completion = document.render()
        words, present = tokenizer.lacks(f"{prefix[:20_000]} {completion}"), present[1:]
    tokens = {tokenizer.decode([int(t)]) for t in present[~seen[present]]}
    return (
        {("variables", name) for name in names}
        | {("tokens", token) for token in tokens if token.strip() not in names}
        | {("words, with no token here,", word) for word in words}
    )
