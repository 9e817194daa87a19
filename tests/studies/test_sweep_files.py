"""Which runs a sweep file names, and where they go. Nothing is trained here."""

import dataclasses
import json
import shlex
import shutil
from collections import Counter

import pytest
from etils import epath

import statebench_jax as sb
from statebench_jax.config.sweep_folder import read_manifest
from statebench_jax.models.plugins import build_model
from statebench_jax.runs.configuring import settings_of
from statebench_jax.studies import launching
from statebench_jax.studies.agenda import Agenda
from statebench_jax.studies.grids import read_sweep
from tests.studies.helpers import grid
from tests.support import SIX

HYBRID = 'configs = ["hybrid"]\n'


def listed(file, out, **options):
    return sb.sweep(file, out, run=False, **options)


def parameter_counts(sweep):
    """Of the models that the printed commands would train."""
    counts = []
    for line in sweep.commands:
        flags = dict(flag[2:].split("=", 1) for flag in shlex.split(line.split(" && ")[0])[2:])
        changes = {key[7:]: value for key, value in flags.items() if key.startswith("config.")}
        config = sb.get_config(flags["config"], changes | {"model.vocab_size": 128})
        settings, plugins = settings_of(config)
        counts.append(build_model(settings.model, plugins).count_params())
    return counts


@pytest.fixture
def scored_run(finished_run, tmp_path):
    """A sweep's folder that holds the quick run, under the name that the release gave it."""
    (row,) = listed(grid(tmp_path, HYBRID), tmp_path / "out").rows
    assert row["folder"] == "hybrid-aperiodic-seed0-68e9a44d"
    folder = shutil.copytree(finished_run.workdir, tmp_path / "out" / row["folder"])
    sb.evaluate(finished_run, out=folder)
    return folder


@pytest.mark.parametrize("size", ["tiny", "small", "paper"])
def test_the_papers_grid_ships_at_each_size(size):
    runs = read_sweep(f"grid:{size}", [], {})
    assert {run.config for run in runs} == {f"{name}:{size}" for name in SIX}
    assert len({(run.config, run.overrides["task.level"]) for run in runs}) == len(runs) == 24
    assert all(bool(run.evaluations) == (size == "paper") for run in runs)


def test_the_papers_runs_are_scored_on_the_papers_test_grid_alone(tmp_path):
    jobs = Agenda(read_sweep("grid:paper", [], {}), epath.Path(tmp_path)).jobs()
    assert len({job.folder for job in jobs}) == 24
    for job in jobs:
        (rows,) = job.rows()
        by_variables = Counter()
        for cell, indices in rows.indices.items():
            by_variables[cell.variables] += len(indices)
        assert by_variables == {2: 680, 4: 680, 8: 680, 16: 680}
        assert max(cell.assignments for cell in rows.indices) == 64_000
        assert len({(cell.filler, cell.filler_kind) for cell in rows.indices}) == 13
    train, evaluate = (command.arguments() for command in jobs[0].commands())
    assert "--config.eval.lengths=" in train
    assert "--preset=test" in evaluate


@pytest.mark.parametrize(
    "text",
    [
        "vary.model.chunk_size = [16, 32]",
        'vary.model.delta_method = ["chunked", "associative"]',
        'vary.name = ["a b", "a/b"]',
        "[[grid]]\nset.train.accumulation = 1\n[[grid]]\nset.train.accumulation = 2",
        "vary.seed = [0, 1]\n[[grid]]\nvary.model.gdn_heads = [1]",
        "[[grid]]\nlearning_rates = [0.1]\n[[grid]]\nlearning_rates = [0.2]",
        "learning_rates = [0.1]\nvary.model.chunk_size = [16, 32]",
    ],
    ids=range(7),
)
def test_two_runs_that_differ_in_any_way_get_two_folders(text, tmp_path):
    sweep = listed(grid(tmp_path, HYBRID + text), tmp_path / "out")
    folders = {flag for line in sweep.commands for flag in shlex.split(line) if "workdir" in flag}
    assert len(sweep.rows) == len(sweep.commands) == len(folders) == 2


def test_runs_that_differ_only_in_test_rows_share_their_weights(tmp_path):
    sweep = listed(grid(tmp_path, HYBRID + "vary.eval.count = [4, 8]"), tmp_path / "out")
    (line,) = sweep.commands
    assert "--config.eval.count=4" in line
    assert "--config.eval.count=8" in line
    assert len({row["folder"] for row in sweep.rows}) == 1


def test_a_folder_depends_on_neither_the_other_values_nor_the_mesh(tmp_path):
    def folders(values, overrides=None):
        file = grid(tmp_path, f"{HYBRID}vary.model.chunk_size = {values}")
        return [row["folder"] for row in listed(file, tmp_path / "out", overrides=overrides).rows]

    first, second = folders([16, 32])
    assert folders([64, 32, 16])[1:] == [second, first]
    assert folders([32], {"mesh.fsdp": 4, "mesh.platform": "tpu"}) == [second]
    with pytest.warns(UserWarning, match="replaces the values"):
        assert folders([16, 32], {"model.chunk_size": 32}) == [second]


def test_the_one_value_that_the_release_ran_is_not_trained_again(scored_run, tmp_path):
    file = grid(tmp_path, HYBRID + "vary.model.chunk_size = [32, 0]")
    other, same = listed(file, scored_run.parent).rows
    assert (same["folder"], same["state"]) == (scored_run.name, "finished")
    assert other["state"] == "to do"


def test_the_table_marks_only_a_run_that_did_not_learn(scored_run, tmp_path):
    file = grid(tmp_path, HYBRID + "seeds = [0, 1]")
    sweep = listed(file, scored_run.parent)
    assert [row["learned"] for row in sweep.rows] == [False, None]
    assert ["did not learn" in line for line in repr(sweep).splitlines()] == [False, True, False]

    (scored_run / "metrics.jsonl").write_text('{"step": 12, "accuracy": 1.0}\n')
    assert "did not learn" not in repr(listed(file, scored_run.parent))


def test_a_paper_sweep_that_the_release_began_keeps_its_folders_and_one_recipe(tmp_path):
    started = tmp_path / "gdn-r-trivial-seed0-33120171"
    started.mkdir()
    settings, _ = settings_of(sb.get_config("gdn:paper", {"defaults": "0.1"}))
    config = dataclasses.asdict(settings)
    config["task"]["level"] = "r-trivial"
    stored = {"format_version": 1, "config": config, "plugins": {}, "derived": [], "extensions": []}
    (started / "config.json").write_text(json.dumps(stored))
    with pytest.warns(UserWarning, match=r"release 0\.1 began"):
        jobs = Agenda(read_sweep("grid:paper", [], {}), epath.Path(tmp_path)).jobs()
    assert jobs[0].folder.name == started.name
    assert jobs[-1].folder.name == "transformer_nope-general-finite-seed0-0ceb732d"
    assert {job.settings.task.variables for job in jobs} == {4}


def transformers_of(sweep):
    return [run for run in read_sweep(sweep, [], {}) if run.config.startswith("transformer")]


def test_a_matched_run_that_the_release_began_keeps_its_layers_and_its_width(tmp_path):
    started = tmp_path / "transformer_rope-general-finite-seed0-cc5c89b9"  # as the release named it
    started.mkdir()
    config = dataclasses.asdict(settings_of("transformer_rope")[0])
    stored = {"format_version": 1, "config": config, "plugins": {}, "derived": [], "extensions": []}
    (started / "config.json").write_text(json.dumps(stored))
    with pytest.warns(UserWarning, match=r"release 0\.1 began"):
        (job,) = Agenda(transformers_of("baselines"), epath.Path(tmp_path)).jobs()
    assert job.folder.name == started.name
    (new,) = Agenda(transformers_of("baselines"), epath.Path(tmp_path / "new")).jobs()
    assert new.settings.model.layers == ("local", "attention", "attention")


def test_the_study_keeps_the_transformers_that_it_was_run_with():
    for run in transformers_of("study"):
        settings, _ = settings_of(run.get_config())
        assert (settings.model.layers, settings.train.muon_rate) == (("attention",) * 3, 0)


def test_a_second_sweep_leaves_the_first_in_the_report(scored_run, tmp_path):
    out = epath.Path(scored_run.parent)
    listed(grid(tmp_path, HYBRID + "seeds = [0, 1]"), out)
    listed(grid(tmp_path, HYBRID + "seeds = [2]", "second.toml"), out)
    assert sorted(run.settings.seed for run in read_manifest(out)) == [0, 1, 2]
    # Seed 1 never started, and its own file no longer names it.
    listed(grid(tmp_path, HYBRID + "seeds = [3]"), out)
    assert sorted(run.settings.seed for run in read_manifest(out)) == [0, 2, 3]
    report = sb.report(out)
    assert len(report.unfinished) == 2
    assert len((report.folder / "results.csv").read_text().splitlines()) == 3


@pytest.mark.parametrize("runs", [3, [3], [{"folder": "a"}]])
def test_a_damaged_list_of_runs_is_named_and_kept(runs, tmp_path):
    text = json.dumps({"format_version": 1, "cells": runs})
    (tmp_path / "sweep.json").write_text(text)
    with pytest.raises(sb.StateBenchError, match=r"sweep\.json is damaged"):
        listed(grid(tmp_path, HYBRID), tmp_path)
    assert (tmp_path / "sweep.json").read_text() == text


def test_every_value_of_a_varied_key_matches_the_one_reference(tmp_path):
    file = tmp_path / "heads.toml"
    file.write_text(HYBRID + 'match_parameters = "hybrid"\nvary.model.gdn_heads = [1, 4]')
    reference, _ = settings_of(sb.get_config("hybrid", {"model.vocab_size": 128}))
    target = build_model(reference.model).count_params()
    half_a_step = 2 * 3 * 64 * 3  # of 4 units, in three matrices of width 64, in three layers
    assert parameter_counts(listed(file, tmp_path)) == [pytest.approx(target, abs=half_a_step)] * 2


@pytest.mark.slow
def test_the_baselines_have_matched_parameters(tmp_path):
    counts = parameter_counts(listed("baselines", tmp_path))
    assert len(counts) >= 5
    models = [settings_of(run.get_config())[0].model for run in read_sweep("baselines", [], {})]
    in_layers = [count - 2 * 128 * model.width for count, model in zip(counts, models, strict=True)]
    assert max(in_layers) / min(in_layers) < 1.03


def test_each_run_gets_one_of_the_visible_chips(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    slots = [launching.slot_environment(slot, 2) for slot in (0, 1)]
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in slots] == ["4", "6"]
    assert slots[1]["TPU_VISIBLE_CHIPS"] == "1"
    assert launching.slot_environment(0, 1)["CUDA_VISIBLE_DEVICES"] == "4,6"
    with pytest.raises(sb.StateBenchError, match="only 2 chips"):
        launching.slot_environment(0, 3)


def test_more_jobs_than_gpus_are_refused_though_no_variable_lists_them(monkeypatch, tmp_path):
    stand_in = "default_backend = lambda: 'gpu'\nlocal_device_count = lambda: 2\n"
    (tmp_path / "jax.py").write_text(stand_in)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(launching, "_hidden", {"JAX_PLATFORMS": None})
    assert launching.check_slots(2) == "gpu"
    with pytest.raises(sb.StateBenchError, match=r"this machine has 2\. Use --jobs=2"):
        sb.sweep(grid(tmp_path, HYBRID), tmp_path / "out", jobs=3)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("configs = [hybrid]", "not valid TOML"),
        ('config = ["hybrid"]', "Did you mean 'configs'"),
        ("seeds = [0]", "names no configs"),
        ('configs = ["hybird"]', "hybrid"),
        (HYBRID + 'levels = ["hard"]', "hard"),
        (HYBRID + "vary.train.step = [1]", "train.steps"),
        (HYBRID + "evaluate = [{ lengths = -1 }]", "lengths"),
        (HYBRID + 'evaluate = [{ preset = "tests" }]', "Did you mean 'test'"),
        (HYBRID + f"seeds = {list(range(10_001))}", "over 10,000 runs"),
        (HYBRID + 'seeds = "1,024"', "1,024"),
        (HYBRID + "sizes.papre.seeds = [1]", "Did you mean 'paper'"),
        (HYBRID + "seeds = [0]\nvary.seed = [1]", "the same axis"),
        (HYBRID + "seeds = [0, 1]\n[[grid]]\nset.seed = 2", "would be ignored"),
        (HYBRID + "learning_rates = [1]\nvary.train.learning_rate = [2]", "never be made"),
        (HYBRID + 'match_parameters = "gdn"\nvary.model.mlp_width = [8, 16]', "never be made"),
        ('configs = ["mine.py:Mine"]\nvary.model.layers = ["gdn"]', "never be made"),
    ],
    ids=range(16),
)
def test_a_bad_file_is_refused_before_anything_runs(text, message, tmp_path):
    with pytest.raises(sb.StateBenchError, match=message):
        sb.sweep(grid(tmp_path, text), tmp_path / "out")
    assert not (tmp_path / "out").exists()
