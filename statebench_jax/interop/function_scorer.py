"""The scorer for a function from tokens to logits."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int
from scipy.special import log_softmax

from statebench_jax.config import Settings
from statebench_jax.data.encoding import Encoder
from statebench_jax.errors import describe, is_out_of_memory
from statebench_jax.interop.functions import Function
from statebench_jax.results.conditions import Who
from statebench_jax.results.outcomes import FAILED
from statebench_jax.results.sizes import Size
from statebench_jax.scoring.answers import Continuation, Tokens, pose, replies_to, unfamiliar_in
from statebench_jax.scoring.questions import Question, Reply
from statebench_jax.tasks import Document

_BLOCK = 128  # tokens. Every input is padded to a multiple, as chunked kernels and `jit` like.
_MOST_LOGITS = 2**28  # from one call, unless a single row has more


def _round_up(tokens: int) -> int:
    return -(-tokens // _BLOCK) * _BLOCK


class FunctionScorer:
    """It is asked just as our own models are."""

    def __init__(
        self, function: Function, settings: Settings, encoder: Encoder, who: Who, size: Size
    ):
        self._function, self._settings, self._encoder = function, settings, encoder
        self._size, self.weights = size, who.weights
        unknown = dict.fromkeys(("dtype", "precision", "delta_precision"), "")
        self.details: dict[str, Any] = {"step": who.step, "method": "function", **unknown}

    def size(self) -> Size:
        return self._size

    def in_float32(self) -> None:
        return None

    def prompt_tokens(self, document: Document) -> tuple[int, bool]:
        return int(self._encoder.encode(document).prefix_length), False

    def unfamiliar(self, document: Document) -> set[tuple[str, str]]:
        seen = np.ones(self._encoder.tokenizer.size, bool)  # its training left us no record
        return unfamiliar_in(document, self._encoder, self._settings.task, seen)

    def reply(self, questions: Sequence[Question]) -> list[Reply]:
        """What does not fit in memory is tried in halves, and a single row that does not fails."""
        prefixes, answers = pose(self._encoder, questions)
        room = max(answer.longest for answer in answers)
        reader = _Reader(self._function, prefixes, room, _round_up(self._settings.eval.segment))
        logits = len(questions) * reader.piece * self._settings.model.vocab_size
        if len(questions) == 1 or logits <= _MOST_LOGITS:
            try:
                reader.read()
                return replies_to(answers, reader.go_on, self._settings.data.loss_on)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if len(questions) == 1:
                    return [Reply([], [], FAILED, {"cause": describe(error)})]
        del reader  # and with it the state
        half = len(questions) // 2
        return self.reply(questions[:half]) + self.reply(questions[half:])


class _Reader:
    """Runs continuations of some prefixes.

    A function is told of no padding, so padding comes only after all that matters in a row. One
    that streams reads once as far as every row has tokens, and only the rest for each continuation.
    """

    def __init__(self, function: Function, prefixes: Sequence[Tokens], room: int, segment: int):
        self._function, self._prefixes = function, prefixes
        self._shared = min(map(len, prefixes)) // segment * segment if function.streams else 0
        self._width = _round_up(max(map(len, prefixes)) - self._shared + room)
        self.piece = segment if function.streams else self._width  # tokens a call, at most

    def read(self) -> None:
        self._state = self._function.init_state(len(self._prefixes))
        for start in range(0, self._shared, self.piece):
            tokens = np.stack([prefix[start : start + self.piece] for prefix in self._prefixes])
            _, self._state = self._function(tokens, self._state)

    def go_on(self, pieces: list[list[int]]) -> Continuation:
        tokens, starts = self._joined(pieces)
        best = np.zeros((len(pieces), max(map(len, pieces))), int)
        log_probability = np.zeros(best.shape, np.float32)
        following = np.roll(tokens, -1, axis=1)
        state = copy.deepcopy(self._state)  # a function may change its state in place
        for offset in range(0, self._width, self.piece):
            logits, state = self._function(tokens[:, offset : offset + self.piece], state)
            for row, (start, piece) in enumerate(zip(starts, pieces, strict=True)):
                low, high = max(start, offset), min(start + len(piece), offset + self.piece)
                if low >= high:
                    continue
                wanted = self._function.to_numpy(logits[row, low - offset : high - offset])
                with np.errstate(invalid="ignore"):  # scores that are not finite choose nothing
                    logs = log_softmax(wanted, axis=-1)
                places = slice(low - start, high - start)
                best[row, places] = wanted.argmax(axis=-1)
                log_probability[row, places] = logs[np.arange(high - low), following[row, low:high]]
        return Continuation(best, log_probability)

    def _joined(self, pieces: list[list[int]]) -> tuple[Int[np.ndarray, "B T"], list[int]]:
        """The unread part of each prefix with its piece, and where each piece starts."""
        tokens, starts = np.zeros((len(pieces), self._width), np.int64), []
        for row, (prefix, piece) in enumerate(zip(self._prefixes, pieces, strict=True)):
            start = len(prefix) - self._shared
            tokens[row, :start] = prefix[self._shared :]
            tokens[row, start : start + len(piece)] = piece
            starts.append(start)
        return tokens, starts
