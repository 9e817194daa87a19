import pytest

from statebench_jax.llm.answers import read_state, same_answer
from statebench_jax.tasks import FORMATS, Cell, draw_example, get_format
from tests.support import CODE


@pytest.mark.parametrize(
    "reply",
    [
        "ANSWER: a ?= 3; b ?= 17;",
        "A draft. ANSWER: a ?= 1; b ?= 2;\nNo, wait.\nANSWER: a ?= 3; b ?= 17;",
        "**ANSWER:** `a ?= 3; b ?= 17;`",
        "**Answer**: **a** = **3**, **b** = **17**.",
        "ANSWER:\n```text\na ?= 3;\nb ?= 17;\n```",
        "answer: B = 17; A = 3",
        "### Final answer:\n- b: 17\n- a: 03",
        r"ANSWER: $\boxed{a = 3; b = 17}$",
        "<think>ANSWER: a ?= 9; b ?= 9;</think>\na ?= 3; b ?= 17;",
        "ANSWER: a ?= 3; b ?= 17;\nAt first, a = 5.",
    ],
)
def test_the_last_answer_is_read_however_it_is_dressed(reply):
    assert read_state(reply, ["a", "b"], CODE) == ["3", "17"]


@pytest.mark.parametrize(
    ("reply", "values"),
    [
        ("", None),
        ("So a = 3, and then", None),
        ("ANSWER: a ?= <value>; b ?= <value>;", None),
        ("ANSWER: a ?= 3; b ?= 17;\nANSWER: I cannot tell", None),
        ("ANSWER: a ?= 3;", ["3", ""]),
        ("ANSWER: a ?= 3.5; b ?= 170;", ["3.5", "170"]),
        ("ANSWER: ba ?= 3; b ?= -17;", ["", "-17"]),
    ],
)
def test_nothing_is_read_into_a_reply(reply, values):
    assert read_state(reply, ["a", "b"], CODE) == values


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_reads_its_own_answers(name):
    cell = Cell("general-finite", "strict", get_format(name), 12, 0, 32)
    for index in range(3):
        document = draw_example(cell, 0, index).document
        expected = document.named_answer()
        reply = f"ANSWER: {document.render()[1]}"
        assert read_state(reply, list(expected), document.format) == list(expected.values())


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("1,200.00", "1200", True),
        ("$1,200", "1200.0", True),
        ("1.200,50 €", "EUR 1200.5", True),
        ("(35)", "−35", True),
        ("**Paid in full.**", "paid  in full", True),
        ("0", "0.00", True),
        ("1200", "120", False),
        ("100", "1", False),
        ("1.5", "15", False),
        ("$5", "€5", False),
        ("5%", "5", False),
        ("1 2", "12", False),
    ],
)
def test_answers_match_after_normalising(a, b, same):
    assert same_answer(a, b) is same
    assert same_answer(b, a) is same
