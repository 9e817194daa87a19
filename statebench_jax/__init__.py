"""StateBench in JAX: which kinds of state can a model track, and for how long?

    run = fit(get_config("hybrid"), workdir="runs/first")
    evaluate(run, lengths=[256, 4096])
    load("runs/first").predict("a <- 3; b <- 7; a <- b;")

Names load on first use, so that importing the package does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from statebench_jax.surface import forward_moved_modules
from statebench_jax.surface import names as _names

if TYPE_CHECKING:
    from statebench_jax.companions.chess.benchmark import evaluate_chess as evaluate_chess
    from statebench_jax.companions.context.benchmark import evaluate_context as evaluate_context
    from statebench_jax.companions.coordinate.benchmark import evaluate_teams as evaluate_teams
    from statebench_jax.config import get_config as get_config
    from statebench_jax.data.datasets import dataset as dataset
    from statebench_jax.errors import StateBenchError as StateBenchError
    from statebench_jax.interop.evaluating import evaluate_function as evaluate_function
    from statebench_jax.interop.exporting import export as export
    from statebench_jax.llm.programs import evaluate_models as evaluate_models
    from statebench_jax.models.check import check_mixer as check_mixer
    from statebench_jax.models.mixer import Mixer as Mixer
    from statebench_jax.models.mixer import mixer_from_step as mixer_from_step
    from statebench_jax.reports.page import report as report
    from statebench_jax.rows.auditing import audit as audit
    from statebench_jax.rows.generating import generate as generate
    from statebench_jax.runs.evaluating import evaluate as evaluate
    from statebench_jax.runs.fitting import fit as fit
    from statebench_jax.runs.loading import load as load
    from statebench_jax.runs.run import Run as Run
    from statebench_jax.studies.inspecting import inspect as inspect
    from statebench_jax.studies.planning import plan as plan
    from statebench_jax.studies.selftesting import selftest as selftest
    from statebench_jax.studies.sweep_planning import plan_sweep as plan_sweep
    from statebench_jax.studies.sweeping import sweep as sweep

__version__ = "0.2.0"

# The companions are left out, since each needs an extra.
__all__ = [name for name, home in _names.PUBLIC_NAMES.items() if not home.startswith("companions")]

forward_moved_modules()


def __getattr__(name: str) -> Any:
    if name in _names.PUBLIC_NAMES:
        return getattr(importlib.import_module(f"{__name__}.{_names.PUBLIC_NAMES[name]}"), name)
    if name in _names.PUBLIC_MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*_names.PUBLIC_NAMES, *_names.PUBLIC_MODULES, "__version__"]
