"""`sweep calibration`: which runs it names, and that known results come out of some."""

from collections import Counter

import pytest
from etils import epath

from statebench_jax.reports.calibration import calibration_table
from statebench_jax.reports.calibration_cells import CELLS
from statebench_jax.sweeps.grid_file import read_sweep
from statebench_jax.sweeps.schedule import Schedule
from statebench_jax.views.evaluations import Results
from tests.results.scripted import curves, touch_plot
from tests.support import ROOT

MINE = f"{ROOT}/examples/own_mixer/fast_weights.py:FastWeights"


def cell_of(run):
    return run.overrides["task.language"], run.settings.name


def test_it_runs_each_cell_by_the_default_recipe_and_a_seed_at_a_time(tmp_path):
    work = Schedule(read_sweep("calibration", [MINE]), epath.Path(tmp_path)).runs_left()
    runs = [run for (run,) in work.values()]
    assert Counter(cell.must for cell in CELLS.values()) == {"hold": 13, "fail": 12, "": 3}
    cells = {*CELLS, *((language, "FastWeights") for language, _ in CELLS)}
    assert [run.settings.seed for run in runs] == sorted([0, 1, 2] * len(cells))
    assert Counter(map(cell_of, runs)) == dict.fromkeys(cells, 3)

    assert len({run.settings.train for run in runs}) == 1
    assert len({run.settings.task for run in runs}) == 7
    for run in runs:
        recipe = {key for key in run.overrides if key.startswith(("task.", "data.", "train."))}
        assert recipe == {"task.language"}
        longest = run.settings.task.max_assignments
        assert longest <= 64
        assert {longest, 4 * longest} <= set(run.settings.eval.lengths)


def lines_of(language, models, folder, changes=None):
    """The calibration table's records, by model, once just those cells are run."""
    cells = [(language, model) for model in models]
    runs = [
        run.changed(changes or {}) for run in read_sweep("calibration") if cell_of(run) in cells
    ]
    schedule = Schedule(runs, epath.Path(folder), "calibration")
    schedule.save()
    for place, (run,) in schedule.runs_left().items():
        run.carry_out(place)
    return {record["model"]: record for record in calibration_table(curves(folder)).records}


def test_parity_holds_with_negative_eigenvalues_and_fails_without(tmp_path, monkeypatch):
    """One seed of each cell, with a share of the budget."""
    monkeypatch.setattr(Results, "write_plot", touch_plot)
    quick = {"seed": 0, "train.steps": 1000, "eval.lengths": (32, 64, 256), "eval.count": 128}
    lines = lines_of("parity", ["gdn", "gdn_positive"], tmp_path, quick)
    holding, failing = lines["gdn"], lines["gdn_positive"]
    assert float(holding["scaled_by_seed"]) >= 0.9
    assert holding["verdict"] == "holds to ≥ 256"
    assert float(failing["scaled_by_seed"]) < 0.3
    assert failing["control"] == "gdn learned"
    assert failing["core_minutes"] > 0


@pytest.mark.slow
@pytest.mark.full
@pytest.mark.parametrize(
    ("language", "models"),
    [
        ("parity", ["gdn", "gdn_positive"]),
        ("cycle-navigation", ["lstm", "mamba2"]),
        ("A5-generators", ["lstm", "mamba2"]),
        ("S5-swaps", ["gdn_one_layer", "gdn_positive_one_layer"]),
    ],
)
def test_whole_cells_agree_with_what_was_published(language, models, tmp_path):
    lines = lines_of(language, models, tmp_path)
    assert {model: line["agrees"] for model, line in lines.items()} == dict.fromkeys(models, "yes")
