import collections
import itertools

import numpy as np
import pytest
from scipy import stats

from statebench_jax.tasks import (
    LEVELS,
    TMP,
    Cell,
    Kind,
    draw_example,
    draw_training_document,
    sample_strict,
)
from tests.support import CODE, execute


def cell(level="general-finite", variables=6, assignments=256, growth=0):
    return Cell(level, "strict", CODE, variables, 0.0, assignments, growth=growth)


@pytest.mark.parametrize(("m", "retiring"), [(5, 0), (6, 1), (8, 2), (16, 4)])
def test_programs_follow_the_strict_rules(m, retiring):
    rng, last_touch = np.random.default_rng(0), []
    for n in [1, 3, 4, 9] + [2000] * 60:
        source, _, queried, lasting = sample_strict(rng, m, n)
        assert (len(source), source.opening) == (m + 1 + n, m + 1)
        assert queried.tolist() == list(range(1, m + 1))
        assert (~lasting).sum() == retiring
        assert (source.kind[m + 1 :] == Kind.LITERAL).sum() <= m - 3
        if n == 2000:
            late = [np.flatnonzero(source.target == v)[-1] / len(source) for v in queried]
            assert np.array(late)[lasting].min() > 0.85
            last_touch += np.array(late)[~lasting].tolist()
    assert not retiring or stats.kstest(last_touch, "uniform").pvalue > 0.01


def test_swaps_are_uniform_over_ordered_pairs():
    source = sample_strict(np.random.default_rng(0), 5, 30_000).source
    ends = np.flatnonzero((source.kind == Kind.COPY) & (source.argument == TMP))
    counts = collections.Counter(zip(source.target[ends - 1], source.target[ends], strict=True))
    assert set(counts) == set(itertools.permutations(range(1, 6), 2))
    assert stats.chisquare(list(counts.values())).pvalue > 0.01


@pytest.mark.parametrize("growth", [0, 16])
@pytest.mark.parametrize("level", LEVELS)
def test_answers_are_right_and_choices_are_rearrangements(level, growth):
    for index in range(20):
        document, choices, correct, _ = draw_example(cell(level, 8, 256, growth), 0, index)
        prefix, completion = document.render()
        values, _ = execute(f"{prefix} {completion}")
        assert "TMP" not in completion
        assert completion.count("?=") == min(16, len(values) - 1)
        assert choices[correct].tolist() == document.answer.tolist()
        assert len(set(map(tuple, choices.tolist()))) == 5
        assert (np.sort(choices) == np.sort(document.answer)).all()


def test_levels_share_targets_and_three_initial_values_survive():
    for index in range(40):
        documents = {level: draw_example(cell(level), 0, index).document for level in LEVELS}
        hardest = documents["general-finite"]
        assert all(np.array_equal(d.lines[1], hardest.lines[1]) for d in documents.values())
        assert np.array_equal(documents["aperiodic"].answer, hardest.answer)
        assert len(set(hardest.answer)) == 6
        assert len(set(hardest.answer) & set(documents["r-trivial"].answer)) >= 3


def test_variables_grow_with_length():
    def count(length):
        text = draw_example(cell(assignments=length, growth=32), 0, 0).document.render()[0]
        return len(execute(text)[0]) - 1

    assert [count(length) for length in (16, 256, 8192, 64_000)] == [6, 14, 262, 1000]


@pytest.mark.parametrize("growth", [0, 8])
def test_reveals_are_true(growth):
    rng = np.random.default_rng(0)
    for level in LEVELS:
        text = " ".join(draw_training_document(rng, cell(level, growth=growth), 1.0).render())
        execute(text)
        assert text.count("?=") > 256 // 3
