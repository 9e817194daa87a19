"""A condition: who was scored, how, and on what. Examples pool only if all three are equal."""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, Self

from statebench_jax.results.records import digest
from statebench_jax.storage.files import Record
from statebench_jax.tasks import FORMATS, Cell, Format
from statebench_jax.tasks.cells import WORD_PROBLEM
from statebench_jax.tasks.monoids import is_named

PROGRAMS = "statebench"  # the benchmark of programs. The others are `documents` and the companions.
DIRECT = "direct"
_WITHOUT_OUR_DELTA_RULE = ("", "transformers")  # the `method` of an API, and of an hf: model


@dataclasses.dataclass(frozen=True)
class Who:
    """A set of weights, or someone else's model with its settings.

    Seeds of one model have the same name, recipe and step.
    """

    name: str
    weights: str  # a digest of them, or of a model's name and settings
    step: int = 0
    seed: int | None = None  # of training
    # A run's config by dotted key, without its seed; or the settings of someone else's model.
    recipe: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)
    # The rest of a run's config, such as its mesh. Seeds of one model may differ in these.
    incidental: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)
    # Keys of its recipe that a sweep worked out, such as a learning rate that it searched for.
    derived: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    recipe_digest: str = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "recipe_digest", digest(dict(self.recipe)))

    @classmethod
    def unknown(cls, weights: str, step: int = 0, name: str = "") -> Self:
        """Weights whose config is not at hand. They are no seed of any other."""
        return cls(name, weights, step, recipe={"weights": weights})

    @property
    def model(self) -> tuple[str, str, int]:
        """What its seeds share."""
        return self.name, self.recipe_digest, self.step

    def told_apart_by(self, keys: Collection[str]) -> Self:
        """With those incidental keys as part of its recipe."""
        named = {key: value for key, value in self.incidental.items() if key in keys}
        return dataclasses.replace(self, recipe={**self.recipe, **named}) if named else self


@dataclasses.dataclass(frozen=True)
class How:
    """The arithmetic, and the way of asking. What does not apply to a model is empty."""

    dtype: str = ""
    precision: str = ""
    method: str = ""
    delta_precision: str = ""
    rounded: bool = False  # whether each mixer took its rounded form
    strategy: str = DIRECT

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> Self:
        """From a scorer's details or a stored line. Version 1 knew only the defaults here."""
        method = fields["method"]
        usual_precision = "" if method in _WITHOUT_OUR_DELTA_RULE else "highest"
        return cls(
            dtype=fields["dtype"],
            precision=fields["precision"],
            method=method,
            delta_precision=fields.get("delta_precision", usual_precision),
            rounded=fields.get("rounded", False),
            strategy=fields.get("strategy", DIRECT),
        )


class Kind(NamedTuple):
    """All that describes test rows, but for their level and length."""

    suite: str = ""
    format: str = ""
    variables: int = 0
    growth: int = 0
    filler: float = 0.0
    filler_kind: str = ""
    rows: str = ""  # a file's or a frozen set's name and digest, or a digest of some questions
    seed: int | None = None  # of generated rows
    format_digest: str = ""  # of a format file or a multiplication table

    @classmethod
    def of(cls, example: Mapping[str, Any]) -> "Kind":
        return cls(**{name: example[name] for name in cls._fields if name in example})

    def caption(self) -> str:
        """Its plain description. `captions.kind_captions` adds what tells it from others."""
        if self.suite == WORD_PROBLEM:
            return ", ".join(filter(None, [f"words over {self.format}", self.rows]))
        growth = f" and one more in {self.growth}" if self.growth else ""
        filler = f"{100 * self.filler:g}% {self.filler_kind} filler" if self.filler else ""
        parts = [self.suite, self.format, f"{self.variables} variables{growth}", filler, self.rows]
        return ", ".join(filter(None, parts))


@dataclasses.dataclass(frozen=True)
class Condition:
    """All that can change a score, but for the length of the program."""

    who: Who
    how: How = How()
    benchmark: str = PROGRAMS
    level: str = ""
    kind: Kind = dataclasses.field(default_factory=Kind)

    @classmethod
    def of_cell(cls, who: Who, how: How, cell: Cell, seed: int | None, rows: str = "") -> Self:
        """The rows are generated from `seed`, if any. `rows` names their file or frozen set."""
        origin = {"seed": seed, "rows": rows, "format_digest": _format_digest(cell.format)}
        return cls(who, how, PROGRAMS, cell.level, Kind.of({**cell.record(), **origin}))

    @classmethod
    def of_questions(cls, who: Who, benchmark: str, rows: Iterable[str]) -> Self:
        """`rows` are the digests of all the questions that were asked."""
        return cls(who, benchmark=benchmark, kind=Kind(rows=digest(sorted(set(rows)))))

    @classmethod
    def of_record(cls, record: Mapping[str, Any], who: Who) -> Self:
        return cls(who, How.of(record), PROGRAMS, record["level"], Kind.of(record))

    def record(self) -> Record:
        """Its columns in the result files. The folder's config or model.json has the recipe."""
        return {
            "level": self.level,
            **self.kind._asdict(),
            **vars(self.how),
            "step": self.who.step,
            "weights": self.who.weights,
        }


@functools.lru_cache(maxsize=256)
def _format_digest(words: Format) -> str:
    """Empty for one of ours, which its name identifies."""
    if words.monoid:
        monoid = words.monoid
        return "" if is_named(monoid.name) else digest(monoid.elements, monoid.table.tolist())
    if words.name in FORMATS:
        return ""
    wording = (words.instruction, words.question, words.patterns, words.comment, words.newlines)
    return digest(wording, words.registers, words.values, words.name_pool, words.random_digits)
