"""Who a run is: its recipe, from its config, and `run.json`, which says so beside its results."""

import json
from collections.abc import Mapping
from typing import Any

from etils import epath

from statebench_jax.config import Settings, flatten, is_free
from statebench_jax.config.run_folder import DERIVED_KEYS, RunRecord
from statebench_jax.errors import StateBenchError
from statebench_jax.results.conditions import Who
from statebench_jax.results.records import digest
from statebench_jax.storage import files, paths

RUN = "run.json"
FUNCTION = "function"  # in the recipe of what `evaluate_function` scored
_DATA_KEYS = ("task.", "data.", "train.batch_size")
# Other parts of a condition hold these, or they follow from other keys.
_NOT_OF_THE_RECIPE = ("name", "seed", "defaults", "task.files", "model.rounding", *DERIVED_KEYS)


def _is_incidental(key: str) -> bool:
    """Of the keys that may change on resuming, only those of the model choose an algorithm."""
    return is_free(key) and not key.startswith("model.")


def who_of_settings(settings: Settings, weights: str, step: int, more: Mapping[str, Any]) -> Who:
    values = {k: v for k, v in flatten(settings).items() if k not in _NOT_OF_THE_RECIPE}
    incidental = {key: value for key, value in values.items() if _is_incidental(key)}
    recipe = {key: value for key, value in values.items() if key not in incidental}
    if settings.task.files:
        recipe["task.files"] = digest([text.partition("\n")[2] for text in settings.task.files])[:6]
    return Who(settings.name, weights, step, settings.seed, {**recipe, **more}, incidental)


def who_of_function(settings: Settings, name: str, weights: str, steps: int) -> Who:
    """Of someone's own model, we know only what it was trained on."""
    recipe = _of_the_data(who_of_settings(settings, weights, steps, {}).recipe)
    return Who(
        name, weights, steps, settings.seed, {**recipe, "train.steps": steps, FUNCTION: True}
    )


def _of_the_data(recipe: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in recipe.items() if key.startswith(_DATA_KEYS)}


def who_of_run(run: RunRecord, weights: str, step: int) -> Who:
    """The weights of a run at one of its steps."""
    more: dict[str, Any] = {}
    if run.plugins:
        more["code"] = digest(run.code())[:6]
    later_extensions = [extension for extension in run.extensions if extension["at_step"] >= step]
    if later_extensions:  # these weights were trained on the schedule of an earlier total
        more["train.steps"] = later_extensions[0]["from_steps"]
    return who_of_settings(run.settings, weights, step, more)


def write_who(folder: epath.Path, who: Who) -> None:
    stored = {
        "format_version": files.FORMAT_VERSION,
        "name": who.name,
        "weights": who.weights,
        "step": who.step,
        "seed": who.seed,
        "recipe": dict(who.recipe),
        "incidental": dict(who.incidental),
    }
    paths.write_whole(folder / RUN, json.dumps(stored, indent=1) + "\n")


def read_who(folder: epath.Path) -> Who | None:
    """A key that was added to the config since the file was written takes its default."""
    path = folder / RUN
    if not paths.exists(path):
        return None
    kinds = {"name": str, "weights": str, "step": int, "seed": int}
    kinds |= {"recipe": dict, "incidental": dict}
    stored = files.parse_record(path.read_bytes(), str(path), list(kinds))
    for name, kind in kinds.items():
        if not isinstance(stored[name], kind):
            raise StateBenchError(f"{path} has {stored[name]!r} for {name}. Mend or remove it.")
    defaults = who_of_settings(Settings(), "", 0, {})
    if FUNCTION in stored["recipe"]:
        defaults = who_of_function(Settings(), "", "", 0)
    recipe = {**defaults.recipe, **_with_tuples(stored["recipe"])}
    incidental = {**defaults.incidental, **_with_tuples(stored["incidental"])}
    return Who(
        stored["name"], stored["weights"], stored["step"], stored["seed"], recipe, incidental
    )


def _with_tuples(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(v) if isinstance(v, list) else v for key, v in values.items()}
