"""The settings of a job: from a config, or from a stored run."""

from collections.abc import Collection, Mapping
from typing import Any

from ml_collections import ConfigDict

from statebench_jax.config import Settings, flatten, get_config, is_free, replace
from statebench_jax.config.names import model_name, with_supervision
from statebench_jax.config.task import task_kinds, with_least_length, with_task_files
from statebench_jax.errors import StateBenchError
from statebench_jax.mixers.registry import Plugin, resolve_settings


def settings_of(config: ConfigDict | str) -> tuple[Settings, dict[str, Plugin]]:
    """A config's checked settings, and the plug-ins that it names."""
    values = flatten(get_config(config) if isinstance(config, str) else config)
    settings, plugins = resolve_settings(values)
    settings = with_least_length(with_task_files(settings))
    name = model_name(settings.name, settings.model.layers)
    settings = replace(settings, {"name": with_supervision(name, settings.train.consistency)})
    task_kinds(settings.task)  # which refuses a mix that cannot be posed
    return settings, plugins


def override_stored(
    stored: Settings, overrides: Mapping[str, Any], allowed: Collection[str]
) -> Settings:
    """A stored run's settings with `overrides`, each of a free key or of one that is `allowed`."""
    # A compile cache holds programs that would run, so a stored run may not name one.
    settings = replace(stored, {"compile_cache": "auto", **overrides})
    for key in overrides:
        if not is_free(key) and key not in allowed:
            raise StateBenchError(f"{key} was fixed when this run was trained, and cannot change.")
    return replace(settings, {"name": with_supervision(settings.name, settings.train.consistency)})
