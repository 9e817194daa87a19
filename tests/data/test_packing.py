import os
import subprocess
import sys

import numpy as np
import pytest

from statebench_jax import StateBenchError
from statebench_jax.config import replace, to_settings
from statebench_jax.data.packing import Packer, fit_row_length
from statebench_jax.data.pipeline import batches
from tests.support import CODE, ROOT, compact_encoder, execute, quick_config


def packer(changes=None):
    settings, encoder = to_settings(quick_config(changes)), compact_encoder()
    return Packer(
        replace(settings, {"data.row_length": fit_row_length(settings, encoder)}), encoder
    )


def whole_programs(packer, steps):
    """The text of each program that ends within its row."""
    for step in range(steps):
        for row in packer.batch(step).tokens:
            text = packer.encoder.tokenizer.decode(row.tolist()).replace(" ;", ";")
            text = text.replace("( ", "(").replace(" )", ")").replace("...", "\n")
            yield from text.split("<end>")[:-1]


def same(a, b):
    return all(map(np.array_equal, a, b))


def test_a_row_is_a_pure_function_of_seed_step_and_row():
    used = packer()
    used.batch(0)
    row = used.row(5, 3)
    assert same(row, packer({"train.batch_size": 4, "train.steps": 99}).row(5, 3))
    assert same(row[:5], [x[1] for x in used.batch(5, rows=[2, 3])[:5]])
    for other in (used.row(5, 2), used.row(3, 5), packer({"seed": 1}).row(5, 3)):
        assert not np.array_equal(row.tokens, other.tokens)


@pytest.mark.parametrize("level", ["soluble", "general-finite"])
def test_rows_hold_true_programs_in_the_published_mix(level):
    long_rows = {
        "task.level": level,
        "task.max_assignments": 32,
        "data.row_length": 8192,
        "task.short_steps": 0,
    }
    texts = list(whole_programs(packer(long_rows), 2))
    for text in texts:
        assert text.strip().startswith(CODE.instruction)
        execute(text)
    assert {text.count("<-") - 5 for text in texts} == {8, 16, 32}
    assert np.mean(["//" in text for text in texts]) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(("key", "absent"), [("task.filler", "//"), ("task.reveal_rate", "?=")])
def test_filler_and_reveals_can_be_switched_off(key, absent):
    def counts(changes):
        return {text.count(absent) for text in whole_programs(packer(changes), 4)}

    assert len(counts({})) > 1
    assert counts({key: 0}) == counts({key.split("_")[0] + "_programs": 0}) <= {0, 5}


@pytest.mark.parametrize("variables", [2, 16])
def test_the_loss_on_answers_covers_each_asserted_value_and_no_more(variables):
    made = packer({"task.variables": variables, "task.reveal_rate": 1, "task.filler": 0})
    asks = made.encoder.tokenizer.encode("?=")[0][0]
    for tokens, _, places, targets, weights in zip(*made.batch(0)[:5], strict=True):
        assert places[weights > 0].tolist() == np.flatnonzero(tokens == asks).tolist()
        inside = places < len(tokens) - 1
        assert np.array_equal(targets[inside], tokens[places[inside] + 1])


def test_documents_are_isolated_only_when_asked():
    row = packer({"data.loss_on": "all", "data.row_length": 512}).row(0, 0)
    ends = row.tokens == packer().encoder.tokenizer.end[0]
    assert np.array_equal(row.segment_ids, 1 + np.cumsum(ends) - ends)
    assert np.array_equal(row.weights, ~ends)
    row = packer({"data.loss_on": "all", "data.isolate_documents": False}).row(0, 0)
    assert (row.segment_ids == 1).all()
    assert row.weights.all()


def test_the_first_steps_hold_short_programs_in_short_rows():
    made = packer({"task.max_assignments": 64, "task.short_assignments": 16, "task.short_steps": 6})
    lengths = [{text.count("<-") - 5 for text in whole_programs(made, steps)} for steps in (6, 12)]
    assert lengths == [{8, 16}, {8, 16, 32, 64}]
    sizes = [made.batch(step).tokens.size for step in range(8)]
    assert sizes[5] < sizes[6]
    assert made.tokens_before(8) == sum(sizes)


def test_a_row_too_short_for_the_longest_program_is_refused():
    with pytest.raises(StateBenchError, match="row_length is 512, but programs of 256"):
        packer({"task.max_assignments": 256, "data.row_length": 512})


def test_the_pipeline_starts_at_any_step():
    made = packer()
    with batches(made, 3, 6) as stream:
        found = list(stream)
    assert len(found) == 3
    assert all(same(batch, made.batch(step)) for step, batch in enumerate(found, 3))


@pytest.mark.slow
def test_workers_keep_the_order_and_start_no_back_end_with_flags_unparsed():
    script = """
from tests.data.test_packing import batches, packer, same
made = packer({"data.workers": 2})
with batches(made, 1, 6) as stream:
    print([same(batch, made.batch(step)) for step, batch in enumerate(stream, 1)])
"""
    # Any process that started a back end would fail on this platform name.
    environment = {**os.environ, "JAX_PLATFORMS": "forbidden"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == str([True] * 5), done.stderr
