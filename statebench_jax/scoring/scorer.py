"""The scorer for our own models."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Bool

from statebench_jax.config import Settings, distinctive_values
from statebench_jax.config.schema import ARITHMETIC_KEYS
from statebench_jax.data.encoding import Encoder
from statebench_jax.models.stack import Params, Stack
from statebench_jax.results.sizes import Size
from statebench_jax.scoring.answers import (
    Answer,
    Continuation,
    Tokens,
    pose,
    replies_to,
    unfamiliar_in,
)
from statebench_jax.scoring.questions import Question, Reply
from statebench_jax.scoring.questions import Scorer as Scorer
from statebench_jax.scoring.sizes import size_of
from statebench_jax.scoring.streaming import Streamer
from statebench_jax.tasks import Document


class Weights(NamedTuple):
    params: Params
    seen: Bool[np.ndarray, " vocab"]
    step: int
    checksum: str


class ModelScorer:
    """Scores one of our models. Names and punctuation are supplied, and it writes the values."""

    def __init__(
        self, settings: Settings, model: Stack, weights: Weights, encoder: Encoder, mesh: Mesh
    ):
        self._settings, self._encoder, self._seen = settings, encoder, weights.seen
        self._streamer = Streamer(model, weights.params, mesh, settings.eval.segment)
        # Settings such as RoPE change the model without changing a weight.
        changed = {
            k: v for k, v in distinctive_values(settings).items() if k not in ARITHMETIC_KEYS
        }
        identity = json.dumps([weights.checksum, weights.step, changed], sort_keys=True)
        self.weights = hashlib.sha256(identity.encode()).hexdigest()[:12]
        self.details = {
            "step": weights.step,
            **model.arithmetic(),
            "rounded": model.config.rounding,
        }
        self._source = model, weights, mesh

    def in_float32(self) -> "ModelScorer | None":
        model, weights, mesh = self._source
        on_cpu = mesh.devices.flat[0].platform == "cpu"  # where every precision is the highest
        full_products = on_cpu or self.details["precision"] == "highest"
        full_delta_rule = model.config.delta_precision == "highest"
        if model.config.dtype == "float32" and full_products and full_delta_rule:
            return None
        config = dataclasses.replace(
            model.config, dtype="float32", precision="highest", delta_precision="highest"
        )
        return ModelScorer(self._settings, model.clone(config=config), weights, self._encoder, mesh)

    def size(self) -> Size:
        model, weights, _ = self._source
        return size_of(model, weights.params)

    def prompt_tokens(self, document: Document) -> tuple[int, bool]:
        return int(self._encoder.encode(document).prefix_length), False

    def unfamiliar(self, document: Document) -> set[tuple[str, str]]:
        return unfamiliar_in(document, self._encoder, self._settings.task, self._seen)

    def reply(self, questions: Sequence[Question]) -> list[Reply]:
        streamer = self._streamer
        prefixes, answers = pose(self._encoder, questions)
        width = streamer.width(max(answer.longest for answer in answers))
        capacity = streamer.capacity(max(map(len, prefixes)) + 1, width)
        rows = streamer.rows(len(questions), capacity)

        replies = []
        for start in range(0, len(questions), rows):
            group = slice(start, start + rows)
            replies += self._reply_to_group(prefixes[group], answers[group], rows, capacity, width)
        return replies

    def _reply_to_group(
        self, prefixes: list[Tokens], answers: list[Answer], rows: int, capacity: int, width: int
    ) -> list[Reply]:
        state = self._streamer.read(prefixes, rows, capacity)

        def go_on(pieces: list[list[int]]) -> Continuation:
            return self._streamer.continue_with(state, list(map(np.array, pieces)), rows, width)

        return replies_to(answers, go_on, self._settings.data.loss_on)
