"""Reading a sweep, from a file or a dict, into the runs that it names."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from statebench_jax.config import SIZES, Settings, flatten
from statebench_jax.config.files import shipped_folder, split_size
from statebench_jax.config.selection import OPTIONS
from statebench_jax.config.validation import check_key
from statebench_jax.errors import StateBenchError, unknown, warn
from statebench_jax.storage.text_files import parse_toml, read_small
from statebench_jax.studies import searches
from statebench_jax.studies.sweep_models import (
    Config,
    SweepModel,
    changed_config,
    checked_values,
    has_class,
    model_of,
)
from statebench_jax.surface import forwarded

MOST_RUNS = 10_000
_AXES = {"levels": "task.level", "seeds": "seed"}
_SEARCH_KEYS = ("learning_rates", "search_share")
_KEYS = ("configs", "size", *_AXES, "vary", "set", "evaluate", "match_parameters", *_SEARCH_KEYS)
_EVALUATE_KEYS = (*OPTIONS, "preset")

Grid = str | os.PathLike[str] | Mapping[str, Any]  # FILE[:SIZE], or what such a file holds
Mixers = Sequence[str | type]  # each FILE.py:CLASS, or a class


@dataclasses.dataclass(frozen=True)
class SweepRun:
    """One run: what `train` is given, and what is evaluated besides its own lengths."""

    config: Config
    overrides: Mapping[str, Any]
    evaluations: tuple[Mapping[str, Any], ...] = ()  # options of `evaluate`
    match: Config = ""  # the config whose number of parameters it gets
    learning_rates: tuple[float, ...] = ()  # to choose among
    varied: tuple[str, ...] = ()  # the keys that are axes of its grid
    # The changes to `match`, which are the same for every run of the grid.
    match_overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    search_share: float = 1  # of its steps, that each trial of a rate trains
    scales_muon: bool = False  # whether Muon's rate moves with the rate that is tried

    @property
    def has_command(self) -> bool:
        """Whether another process could be told what to train."""
        return isinstance(self.config, str) and not has_class(self.overrides.get("model.layers"))

    def get_config(self) -> ConfigDict:
        return changed_config(self.config, self.overrides)

    def changed(self, overrides: Mapping[str, Any]) -> "SweepRun":
        return dataclasses.replace(self, overrides={**self.overrides, **overrides})

    def with_defaults(self, release: str) -> "SweepRun":
        """The run and the config that it is matched to, as that release made them."""
        if "defaults" in self.overrides:
            return self
        match_overrides = {**self.match_overrides, "defaults": release}
        return dataclasses.replace(
            self.changed({"defaults": release}), match_overrides=match_overrides
        )

    def at_each_rate(self, settings: Settings | None = None) -> list["SweepRun"]:
        """Only with its own `settings` can Muon's rate be scaled."""
        scaled = settings if self.scales_muon else None
        return [self.changed(searches.at_rate(rate, scaled)) for rate in self.learning_rates]


@dataclasses.dataclass(frozen=True)
class _Grid:
    """A table of the file, with what it inherits."""

    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    fixed: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # by config key
    axes: Mapping[str, list[Any]] = dataclasses.field(default_factory=dict)  # by config key

    def refined_by(self, table: Mapping[str, Any]) -> "_Grid":
        for key in table:
            if key not in _KEYS:
                raise unknown("key", key, (*_KEYS, "grid", "sizes"))
        fixed, axes = _config_table(table, "set"), _axes(table)
        for key in fixed:
            if key in self.axes and key not in axes:
                raise StateBenchError(
                    f"a grid sets {key}, which the top of the file varies, so the setting would "
                    f"be ignored. In that grid, write vary.{key} = [VALUE]."
                )
        return _Grid({**self.options, **table}, {**self.fixed, **fixed}, {**self.axes, **axes})


def shipped_sweeps() -> dict[str, Path]:
    return {path.stem: path for path in sorted((shipped_folder() / "sweeps").glob("*.toml"))}


def sweep_name(name: Grid) -> str:
    """`grid-paper` for `sweeps/grid.toml:paper`."""
    if isinstance(name, Mapping):
        return "sweep"
    file, size = split_size(name)
    return f"{Path(file).stem}-{size}" if size else Path(file).stem


def read_sweep(
    name: Grid,
    mixers: Mixers,
    overrides: Mapping[str, Any],
    *,
    learning_rates: str | Sequence[float] | None = None,
    search_share: float | None = None,
) -> list[SweepRun]:
    """The runs of a sweep. `mixers` join the configs of each grid, and the other arguments win."""
    if learning_rates is not None and "train.learning_rate" in overrides:
        raise StateBenchError(
            "--learning-rates and --config.train.learning_rate decide the same setting. "
            "Leave one out."
        )
    given = zip(_SEARCH_KEYS, (learning_rates, search_share), strict=True)
    search = _plain({key: value for key, value in given if value is not None})
    source = _source_of(name)

    runs: list[SweepRun] = []
    try:
        top = parse_toml(source.content) if isinstance(source.content, str) else source.content
        grids = [grid.refined_by(search) for grid in _grids(top, source.size)]
        _check_share_is_used(grids)
        for grid in grids:
            runs += itertools.islice(_runs(grid, source.folder, mixers, overrides), MOST_RUNS + 1)
            if len(runs) > MOST_RUNS:
                raise StateBenchError(f"it has over {MOST_RUNS:,} runs, which is the limit.")
    except StateBenchError as error:
        raise StateBenchError(f"{source.name}: {error}") from None
    for key in overrides:
        if any(key in run.varied for run in runs):
            file = Path(source.name).name
            warn(f"--config.{key} replaces the values that {file} lists for that key.")
    return runs


class _Source(NamedTuple):
    name: str
    content: str | Mapping[str, Any]  # TOML, or its tables
    folder: Path  # from which the files that it names are found
    size: str | None


def _source_of(name: Grid) -> _Source:
    if isinstance(name, Mapping):
        return _Source("the sweep", _plain(name), Path(), None)
    if not isinstance(name, str | os.PathLike):
        raise StateBenchError(
            f"a sweep is a file's name or a dict, but this is a {type(name).__name__}. "
            'Write it as in {"configs": [MyMixer, "hybrid"], "seeds": [0, 1]}.'
        )
    file, size = split_size(name)
    path = shipped_sweeps().get(file, Path(file).expanduser())
    if not path.is_file():
        raise unknown("sweep", file, shipped_sweeps())
    return _Source(str(path), read_small(str(path)), path.parent, size)


def _plain(value: Any) -> Any:
    """A value from Python as TOML would give it, with a list for a tuple, a range or an array."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "__array__") else value


def _check_share_is_used(grids: Sequence[_Grid]) -> None:
    has_share = any("search_share" in grid.options for grid in grids)
    if has_share and not any(grid.options.get("learning_rates") for grid in grids):
        raise StateBenchError(
            'search_share is given, but no rates are tried. Add learning_rates = "auto".'
        )


def _grids(top: Mapping[str, Any], size: str | None) -> Iterator[_Grid]:
    """Each grid inherits from the table of its size, and that from the top of the file."""
    by_size = top.get("sizes", {})
    if not isinstance(by_size, dict) or not all(isinstance(t, dict) for t in by_size.values()):
        raise StateBenchError("sizes must hold a table for each size, as in [sizes.paper].")
    shared = _Grid().refined_by({key: top[key] for key in top if key not in ("grid", "sizes")})
    sized = {_checked_size(name): shared.refined_by(table) for name, table in by_size.items()}
    for table in _tables(top.get("grid", {}), "grid"):
        own_size = _checked_size(size or table.get("size", top.get("size", "tiny")))
        yield sized.get(own_size, shared).refined_by({**table, "size": own_size})


def _checked_size(size: Any) -> str:
    if size not in SIZES:
        raise unknown("size", size, SIZES)
    return size


def _listed(value: Any, name: str) -> list[Any]:
    if isinstance(value, list) and not value:
        raise StateBenchError(f"{name} is empty, but needs at least one entry.")
    return value if isinstance(value, list) else [value]


def _tables(value: Any, name: str) -> list[dict[str, Any]]:
    tables = _listed(value, name)
    if not all(isinstance(table, dict) for table in tables):
        raise StateBenchError(f"{name} must be a table, under the line [[{name}]].")
    return tables


def _config_table(table: Mapping[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(table.get(name, {}), dict):
        raise StateBenchError(f"{name} must be a table of config keys, under the line [{name}].")
    values = flatten(table.get(name, {}))
    for key in values:
        check_key(key)
    return values


def _axes(table: Mapping[str, Any]) -> dict[str, list[Any]]:
    axes, varied = {}, _config_table(table, "vary")
    for name, key in _AXES.items():
        if name in table and key in varied:
            raise StateBenchError(f"{name} and vary.{key} are the same axis. Leave one out.")
        if name in table:
            axes[key] = _listed(table[name], name)
    return axes | {key: _listed(values, key) for key, values in varied.items()}


def _runs(
    grid: _Grid, folder: Path, mixers: Mixers, overrides: Mapping[str, Any]
) -> Iterator[SweepRun]:
    models = _models(grid, folder, mixers)
    evaluations = _evaluations(grid)
    rates = (
        () if "train.learning_rate" in overrides else searches.rates_of(grid.options, grid.fixed)
    )
    scales_muon = bool(rates) and searches.is_auto(grid.options)
    match = _reference(grid, folder)
    axes = {key: values for key, values in grid.axes.items() if key not in overrides}

    if rates and "train.learning_rate" in axes:
        raise _conflict("learning_rates", "vary.train.learning_rate")
    if scales_muon and "train.muon_rate" in axes:
        raise _conflict('learning_rates = "auto"', "vary.train.muon_rate")
    if match.config and "model.mlp_width" in axes:
        raise _conflict("match_parameters", "vary.model.mlp_width")
    if "model.layers" in {**axes, **overrides} and any(model.mixer for model in models):
        raise _conflict("a mixer", "the change of model.layers")

    shared = {**grid.fixed, **{key: overrides[key] for key in overrides if key not in grid.axes}}
    shared.pop("model.layers", None)
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        for model in models:
            changes = {**grid.fixed, **model.mixer, **point, **overrides}
            yield SweepRun(
                config=model.config,
                overrides=checked_values(changes),
                evaluations=evaluations,
                match=match.config,
                learning_rates=rates,
                varied=tuple(grid.axes),
                match_overrides={**shared, **match.mixer},
                search_share=searches.share_of(grid.options),
                scales_muon=scales_muon,
            )


def _conflict(first: str, second: str) -> StateBenchError:
    return StateBenchError(
        f"{first} and {second} decide the same setting, so some runs would never be made. "
        "Leave one out, or give each a [[grid]] of its own."
    )


def _evaluations(grid: _Grid) -> tuple[Mapping[str, Any], ...]:
    if not grid.options.get("evaluate"):
        return ()
    evaluations = _tables(grid.options["evaluate"], "evaluate")
    for option in itertools.chain(*evaluations):
        if option not in _EVALUATE_KEYS:
            raise unknown("key of evaluate", option, _EVALUATE_KEYS)
    return tuple(evaluations)


def _reference(grid: _Grid, folder: Path) -> SweepModel:
    """The model that `match_parameters` names, if any."""
    entry = grid.options.get("match_parameters")
    return model_of(entry, grid.options["size"], folder) if entry else SweepModel("", {})


def _models(grid: _Grid, folder: Path, mixers: Mixers) -> list[SweepModel]:
    for mixer in mixers:
        if isinstance(mixer, str) and ":" not in mixer:
            raise StateBenchError(f"the mixer '{mixer}' needs its class too, as in FILE.py:CLASS.")
    size = grid.options["size"]
    models = [model_of(mixer, size, Path()) for mixer in mixers]
    if "configs" in grid.options:
        entries = _listed(grid.options["configs"], "configs")
        models += [model_of(entry, size, folder) for entry in entries]
    if not models:
        raise StateBenchError('it names no configs. Add some, as in configs = ["hybrid", "gdn"]')
    return models


__getattr__ = forwarded(__name__)
