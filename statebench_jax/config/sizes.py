"""The three sizes, which every config file starts from."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict, FieldReference

from statebench_jax.config.schema import FIELDS, MASTERY_NEEDS, Settings
from statebench_jax.config.validation import coerce
from statebench_jax.errors import StateBenchError, unknown
from statebench_jax.tasks.cells import DEFAULT_VARIABLES, TEST_VARIABLES

# Departures from the paper's recipe, without which small models learn little.
_AIDS: dict[str, Any] = {
    "data.tokenizer": "compact",
    "data.loss_on": "answers",
    "data.isolate_documents": True,
    "task.suite": "strict",
    "task.reveal_rate": 1.0,
    "model.slow_decay": True,
    "model.conv_init_std": 0.3,
    "train.decay_fraction": 0.3,
}

_SIZES: dict[str, dict[str, Any]] = {
    "tiny": {
        **_AIDS,
        "model.init_std": 0.1,
        "train.steps": 3000,
        "train.learning_rate": 4e-3,
        "train.warmup_steps": 20,
        "checkpoint.every": 100,
    },
    "small": {
        **_AIDS,
        "task.level": "general-finite",
        "model.width": 256,
        "model.init_std": 0.05,
        "model.mlp_width": 768,
        "model.attention_heads": 4,
        "model.attention_head_dim": 64,
        "model.gdn_heads": 4,
        "model.gdn_key_dim": 32,
        "model.gdn_value_dim": 64,
        "train.steps": 3000,
        "train.batch_size": 16,
        "train.learning_rate": 2e-3,
        "train.warmup_steps": 100,
        "checkpoint.every": 500,
        "eval.batch_size": 16,
        "eval.segment": 2048,
    },
    "paper": {
        "task.level": "general-finite",
        "data.tokenizer": "allenai/dolma2-tokenizer",
        "data.row_length": 8192,
        "data.workers": 4,
        "model.vocab_size": 100_352,
        "model.width": 640,
        "model.mlp_width": 5120,
        "model.attention_heads": 8,
        "model.attention_head_dim": 128,
        "model.gdn_heads": 8,
        "model.gdn_key_dim": 128,
        "model.gdn_value_dim": 256,
        "model.remat": True,
        "model.delta_precision": "default",
        "train.batch_size": 64,
        "train.learning_rate": 1.9e-3,
        "train.warmup_steps": 400,
        "train.periods": 2,
        "train.weight_decay_on": "all-but-embedding",
        "train.skip_deviations": 6.0,
        "train.log_every": 10,
        "checkpoint.every": 250,
        "eval.segment": 2048,
    },
}
SIZES = tuple(_SIZES)
_DEPTHS = {"tiny": 3, "small": 4, "paper": 10}

# The lengths on which papers train their standard tasks.
_OF_LANGUAGES = {"task.min_assignments": 3, "task.max_assignments": 40, "task.lengths": "uniform"}

# The one recipe by which mixers are compared at `tiny` and `small`.
_PROGRAM_MASTERY, _WORD_MASTERY = 0.98, 0.97
_ROUND_PROGRAMS = 0.7
_MUON_FACTOR = 5  # Muon's rate, over that of AdamW
_OF_WORDS = {
    "task.min_assignments": 0,
    "task.max_assignments": 64,
    "task.lengths": "doubling",
    "task.skew": 1.0,
    "train.decay_fraction": 0.5,  # the long fall after mastery is what carries a rule to length
    "train.steps": 6000,
    "train.z_loss": 1e-2,  # which goes on pressing once cross-entropy is content
}
_OF_TINY_WORDS = {"train.learning_rate": 1e-2}
_TINY_WORD_ROWS = 8
_WORD_KEYS = ("task.language", "task.monoid")


class OpenSection(ConfigDict):
    """A part of a locked config that takes new keys, as `mixer` must."""

    def lock(self) -> ConfigDict:
        return self


def base_config(size: str = "tiny") -> ConfigDict:
    """A locked config of one size, with its recipe. A config file gives it a name and layers."""
    config = plain_config(size)
    if size == "paper":
        return config
    if size == "tiny":
        config.train.batch_size = following(config, _tiny_rows, "task.max_assignments", *_WORD_KEYS)
    follow_words(config, _OF_WORDS | (_OF_TINY_WORDS if size == "tiny" else {}))
    config.task.mastery = following(config, _mastery, *_WORD_KEYS, *MASTERY_NEEDS)
    config.task.hide_reveals = following(config, bool, "task.mastery")
    config.task.round_programs = following(config, _round_programs, "task.suite", *_WORD_KEYS)
    config.train.muon_rate = following(config, _muon_rate, "train.learning_rate", *_WORD_KEYS)
    return config


def plain_config(size: str) -> ConfigDict:
    """A size on a fixed schedule with AdamW, for a config that brings a recipe of its own."""
    if size not in SIZES:
        raise unknown("size", size, SIZES)
    # Types are checked in `validation`, which also takes 1e4 for an integer and 8 for a list.
    config = ConfigDict(type_safe=False)
    for key, value in dataclasses.asdict(Settings()).items():
        config[key] = ConfigDict(value, type_safe=False) if isinstance(value, dict) else value
    del config["mixer"]
    config["mixer"] = OpenSection(type_safe=False)
    config.lock()
    config.update_from_flattened_dict(_SIZES[size])
    if size == "paper":
        config.task.suite = following(config, _paper_suite, "task.growth")
    variables = _paper_variables if size == "paper" else DEFAULT_VARIABLES.__getitem__
    config.task.variables = following(config, variables, "task.suite")
    follow_words(config, _OF_LANGUAGES, ["task.language"])
    return config


def stack_of(mixer: str | type, size: str) -> tuple[str | type, ...]:
    """The layers with which a mixer is compared. Below `paper`, every model starts with `local`.

    A mixer with no convolution of its own is slow to join a value to the name before it.
    """
    first = mixer if size == "paper" else "local"
    return (first, *[mixer] * (_DEPTHS[size] - 1))


def _paper_suite(growth: int) -> str:
    return "strict" if growth else "published"


def _paper_variables(suite: str) -> int | tuple[int, ...]:
    """The paper trains on every number that it tests. It has no `strict` suite."""
    return TEST_VARIABLES[suite] if suite == "published" else DEFAULT_VARIABLES[suite]


def _mastery(language: str, monoid: str, *needed: object) -> float:
    if needed != tuple(MASTERY_NEEDS.values()):
        return 0.0
    return _WORD_MASTERY if language or monoid else _PROGRAM_MASTERY


def _round_programs(suite: str, *words: str) -> float:
    return _ROUND_PROGRAMS if suite == "strict" and not any(words) else 0.0


def _muon_rate(learning_rate: float, *words: str) -> float:
    """With Muon, models tend to learn words by heart where AdamW finds the rule."""
    return 0.0 if any(words) else float(f"{_MUON_FACTOR * learning_rate:.12g}")


def _tiny_rows(max_assignments: int, *words: str) -> int:
    """A row holds the longest program, so fewer long rows keep a step near 4,000 tokens."""
    if any(words):
        return _TINY_WORD_ROWS
    return 8 if max_assignments <= 64 else 4 if max_assignments <= 128 else 2


def follow_words(
    config: ConfigDict, values: Mapping[str, Any], keys: Sequence[str] = _WORD_KEYS
) -> None:
    """`values` take the place of the present ones while one of `keys` names some words."""
    for key, value in values.items():
        section, name = key.split(".")
        rule = functools.partial(_if_any, value, config[section][name])
        config[section][name] = following(config, rule, *keys)


def _if_any(value: Any, otherwise: Any, *names: str) -> Any:
    return value if any(names) else otherwise


@dataclasses.dataclass(frozen=True)
class _Rule:
    """An operation for `FieldReference`, which calls `fn(its own value, *args)` on each read."""

    rule: Callable[..., Any]
    keys: tuple[str, ...]
    args: tuple[FieldReference, ...]

    def fn(self, _: object, *values: object) -> Any:
        try:
            return self.rule(*map(coerce, self.keys, values))
        except StateBenchError:  # the mistyped value is reported when the config is validated
            return self.rule(*(FIELDS[key].default for key in self.keys))


def following(config: ConfigDict, rule: Callable[..., Any], *keys: str) -> FieldReference:
    """A value that follows some dotted keys, until another is assigned in its place."""
    places = (key.split(".") for key in keys)
    references = tuple(config[section].get_ref(name) for section, name in places)
    return FieldReference(0, object, op=_Rule(rule, keys, references))
