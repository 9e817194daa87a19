"""`dataset`: the trainer's batches as NumPy arrays, for a training loop in any framework."""

import operator
import os
from collections.abc import Mapping
from typing import TypedDict

import numpy as np
from jaxtyping import Bool, Int
from ml_collections import ConfigDict

from statebench_jax.config import Settings, flatten, get_config, replace
from statebench_jax.config.schema import MIXER
from statebench_jax.config.task import task_kinds, with_task_files
from statebench_jax.config.validation import bounded
from statebench_jax.data.curriculum import Curriculum
from statebench_jax.data.encoding import Encoder
from statebench_jax.data.packing import Packer, derive_sizes
from statebench_jax.data.tokenizers import Tokenizer, load_tokenizer
from statebench_jax.errors import StateBenchError, unknown


class DenseBatch(TypedDict):
    inputs: Int[np.ndarray, "B T"]
    targets: Int[np.ndarray, "B T"]  # what the model should give at each place of the mask
    loss_mask: Bool[np.ndarray, "B T"]
    segment_ids: Int[np.ndarray, "B T"]  # a new id starts a new document


class Dataset:
    """`data[step]` is one rank's rows of that step's batch. It depends on no earlier call.

    It draws from all the training lengths. To train by the curriculum, as `fit` does:

        curriculum = data.curriculum()
        while not curriculum.is_finished:
            batch = data.at_stage(curriculum.length)[curriculum.step]
            curriculum.record(train_on(batch))  # the share of its targets that were right
    """

    def __init__(self, packer: Packer, rows: range):
        self._packer, self._rows = packer, rows

    @property
    def settings(self) -> Settings:
        return self._packer.settings

    @property
    def tokenizer(self) -> Tokenizer:
        return self._packer.encoder.tokenizer

    @property
    def vocab_size(self) -> int:
        """That of our own models, which is the tokenizer's size rounded up."""
        return self.settings.model.vocab_size

    def curriculum(self) -> Curriculum:
        """A new one, at its first stage."""
        return Curriculum(self.settings)

    def at_stage(self, length: int) -> "Dataset":
        """Batches of the same shape, whose documents are no longer than that stage's."""
        if length not in (stages := self.curriculum().stages):
            raise unknown("stage", str(length), map(str, stages))
        return Dataset(self._packer.at_stage(length), self._rows)

    def __len__(self) -> int:
        return self.settings.train.steps

    def __getitem__(self, step: int) -> DenseBatch:
        if not -len(self) <= operator.index(step) < len(self):
            raise IndexError(f"there is no step {step}, since train.steps is {len(self)}.")
        batch = self._packer.batch(int(step) % len(self), self._rows)
        inputs = batch.tokens.astype(np.int64)
        targets, loss_mask = np.roll(inputs, -1, axis=1), np.zeros(inputs.shape, bool)
        row, asked = np.nonzero(batch.weights)
        targets[row, batch.places[row, asked]] = batch.targets[row, asked]
        loss_mask[row, batch.places[row, asked]] = True
        return DenseBatch(
            inputs=inputs,
            targets=targets,
            loss_mask=loss_mask,
            segment_ids=batch.segment_ids.astype(np.int64),
        )

    def __repr__(self) -> str:
        return f"<Dataset of {len(self):,} steps, each of {len(self._rows)} rows>"


def dataset(config: ConfigDict | Settings | str, *, rank: int = 0, world_size: int = 1) -> Dataset:
    """The batches that `fit` would train on. Each of `world_size` ranks gets a part of each."""
    world_size = bounded("world_size", world_size, int, 1, None)
    rank = bounded("rank", rank, int, 0, world_size - 1)
    packer = packer_for(config)
    batch_size = packer.settings.train.batch_size
    share, rest = divmod(batch_size, world_size)
    if rest:
        raise StateBenchError(
            f"train.batch_size is {batch_size}, which {world_size} ranks do not divide. "
            f"Use {(share + 1) * world_size}."
        )
    return Dataset(packer, range(rank * share, (rank + 1) * share))


def packer_for(config: ConfigDict | Settings | str) -> Packer:
    """From a config, its name, or a run's settings. Its layers are not loaded, and nor is JAX."""
    if isinstance(config, str | os.PathLike):
        config = get_config(config)
    if not isinstance(config, Settings | ConfigDict | Mapping):
        raise StateBenchError(
            f"the config is {config!r:.60}. Give a name such as 'hybrid', or what sb.get_config "
            "returns."
        )
    if isinstance(config, Settings):
        settings = config
    else:
        values = flatten(config).items()
        kept = {k: v for k, v in values if k != "model.layers" and not k.startswith(MIXER)}
        settings = with_task_files(replace(Settings(), kept))
        task_kinds(settings.task)  # which refuses a mix that cannot be posed
    encoder = Encoder(load_tokenizer(settings.data.tokenizer, settings.task))
    return Packer(derive_sizes(settings, encoder), encoder)
