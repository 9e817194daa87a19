import numpy as np
import pytest
from scipy import stats

from statebench_jax.tasks import LEVELS, Cell, draw_example
from tests.support import CODE, execute


def examples(level, variables, count):
    for index in range(count):
        cell = Cell(level, "published", CODE, variables, 0.0, 8 << index % 6)
        yield draw_example(cell, 0, index)


@pytest.mark.parametrize("variables", [2, 3, 4, 16])
@pytest.mark.parametrize("level", LEVELS)
def test_one_of_five_distinct_choices_is_right(level, variables):
    for document, choices, correct, _ in examples(level, variables, 30):
        values, _ = execute(document.render()[0])
        answer = [values[name] for name in [*"abcdefghijklmnop"[:variables], "TMP"]]
        assert choices[correct].tolist() == answer == document.answer.tolist()
        assert len({tuple(choice) for choice in choices}) == 5
        assert (choices[:, -1] == values["TMP"]).all()
        if variables > 2:
            assert all(sorted(choice) == sorted(answer) for choice in choices)
        else:
            assert [answer[1], answer[0], answer[2]] in choices.tolist()


def test_the_right_choice_has_a_uniform_place():
    places = [example.correct_choice for example in examples("aperiodic", 4, 1000)]
    assert stats.chisquare(np.bincount(places)).pvalue > 0.01


@pytest.mark.parametrize(("variables", "percent"), [(2, 35), (4, 44), (8, 81), (16, 83)])
def test_general_finite_choices_agree_as_in_a_reconstruction_of_the_published_suite(
    variables, percent
):
    """The choice most like the others wins this often in an independent reconstruction."""
    wins = []
    for _, choices, correct, _ in examples("general-finite", variables, 900):
        agreement = (choices[:, None] == choices[None]).sum(axis=(1, 2))
        best = agreement == agreement.max()
        wins.append(best[correct] / best.sum())
    assert 100 * np.mean(wins) == pytest.approx(percent, abs=5)
