"""The trainer under the curriculum. The bar is so low that a model which guesses soon passes it."""

import shutil
import statistics

import numpy as np
import pytest

import statebench_jax as sb
from statebench_jax.training.step import Trainer
from tests.cluster.test_processes import job, outputs_of
from tests.support import BY_MASTERY, losses, quick_config, quick_flags

BAR, WINDOW = BY_MASTERY["task.mastery"], BY_MASTERY["task.mastery_steps"]
FALL = BY_MASTERY["train.decay_fraction"] * BY_MASTERY["train.steps"]


@pytest.fixture(scope="module")
def mastered(tmp_path_factory):
    """The run, and how often its step was traced."""
    traces, step = [], Trainer._step

    def counted(*arguments):
        traces.append(1)
        return step(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "_step", counted)
        run = sb.fit(quick_config(BY_MASTERY), tmp_path_factory.mktemp("mastered") / "run")
    return run, len(traces)


def test_the_log_explains_each_stage_and_the_step_compiles_once(mastered):
    run, traces = mastered
    log, passed = run.metrics, []
    for end in range(WINDOW, len(log) + 1, WINDOW):
        window = log[end - WINDOW : end]
        assert {line["length"] for line in window} == {(4, 8, 16, 16)[len(passed)]}
        if len(passed) < 3 and statistics.fmean(line["accuracy"] for line in window) >= BAR:
            passed.append(end)
    assert run.course.mastered_at == tuple(passed)
    assert run.course.is_complete
    assert run.step == run.course.steps == len(log) == passed[-1] + FALL < run.course.budget
    assert traces == 1


def test_it_gives_the_weights_of_a_run_whose_budget_was_its_last_step(mastered, tmp_path):
    run, _ = mastered
    budget = {"train.steps": run.step, "train.decay_fraction": FALL / run.step}
    fitted = sb.fit(quick_config(BY_MASTERY | budget), tmp_path)
    for name in ("learning_rate", "loss"):
        logged = ([line[name] for line in each.metrics] for each in (run, fitted))
        np.testing.assert_allclose(*logged, rtol=1e-4)
    np.testing.assert_allclose(run.params["head"], fitted.params["head"], atol=1e-5)


@pytest.mark.parametrize("place", [0, -2], ids=["in a window", "in the decay"])
def test_it_resumes_bit_for_bit(mastered, tmp_path, place):
    run, _ = mastered
    folder = shutil.copytree(run.workdir, tmp_path / "run")
    steps = sorted(int(path.name) for path in (folder / "checkpoints").iterdir())
    for step in steps[place + 1 :]:
        shutil.rmtree(folder / f"checkpoints/{step}")
    resumed = sb.fit(workdir=folder)
    assert losses(folder) == losses(run.workdir)
    assert (resumed.weights.checksum, resumed.course) == (run.weights.checksum, run.course)


@pytest.mark.slow
def test_two_processes_take_over_a_run_and_pass_the_same_stages(mastered, tmp_path):
    run, _ = mastered
    folder = shutil.copytree(run.workdir, tmp_path / "run")
    for checkpoint in (folder / "checkpoints").iterdir():
        if checkpoint.name != "5":
            shutil.rmtree(checkpoint)
    flags = quick_flags(BY_MASTERY | {"eval.lengths": ""})
    with job("train", *flags, f"--workdir={folder}") as processes:
        outputs = outputs_of(processes)
        assert [process.returncode for process in processes] == [0, 0], outputs
    assert sb.load(folder).course.mastered_at == run.course.mastered_at
    np.testing.assert_allclose(losses(folder), losses(run.workdir), atol=1e-4)


def test_a_higher_budget_gives_a_run_that_ended_early_a_longer_fall(mastered, tmp_path):
    run, _ = mastered
    folder = shutil.copytree(run.workdir, tmp_path / "run")
    again = sb.fit(workdir=folder, overrides={"train.steps": 200})
    assert again.step == sb.load(folder).last_step == run.course.mastered_at[-1] + 2 * FALL
    assert losses(folder)[: run.step] == losses(run.workdir)


def test_a_run_that_stalls_says_where_and_is_scored_as_trained_up_to_there(tmp_path, capsys):
    config = quick_config(BY_MASTERY | {"task.mastery": 1, "train.steps": 6})
    run = sb.fit(config, tmp_path)
    assert (run.step, run.course.stalled_at) == (6, 4)
    assert "without mastering 4 symbols" in capsys.readouterr().out
    assert sb.evaluate(run, lengths=8, count=2).trained == (4, 4)
