import numpy as np
import pytest

from statebench_jax.tasks import LEVELS, Cell, cells, draw_training_document, get_language
from statebench_jax.tasks.twins import twin_of
from tests.support import CODE, execute


def lines(document):
    prefix, _ = document.render()
    return [line.strip() for line in prefix.split("\n\n")[-1].split(";")[:-1]]


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(("suite", "growth"), [("published", 0), ("strict", 0), ("strict", 8)])
def test_a_programs_twin_ends_in_the_same_state_and_the_same_lines(level, suite, growth):
    rng = np.random.default_rng(0)
    for length in (1, 5, 20, 21, 22, 64):
        cell = Cell(level, suite, CODE, 6, filler=0.0, assignments=length, growth=growth)
        document = draw_training_document(rng, cell, 0)
        twin = twin_of(rng, document, 6)
        assert execute(" ".join(twin.render()))[0] == execute(document.render()[0])[0]
        assert lines(twin)[-6:] == lines(document)[-6:]
        assert len(twin.program) <= len(document.program.registers) + 8


def test_a_swap_is_never_cut():
    rng = np.random.default_rng(0)
    cell = Cell("general-finite", "strict", CODE, 6, filler=0.0, assignments=30)
    for shared in range(1, 20):
        twin = twin_of(rng, draw_training_document(rng, cell, 0), shared)
        first = lines(twin)[7]
        assert first.startswith("TMP") or first.split()[-1].isdigit()


def twins_of_words(name, length, shared):
    rng, language = np.random.default_rng(0), get_language(name)
    cell = cells.word_cell(language)
    cell = Cell(**vars(cell) | {"assignments": length})
    for _ in range(30):
        document = draw_training_document(rng, cell, 0)
        pair = document, twin_of(rng, document, shared)
        yield [[language.symbols[symbol] for symbol in each.program.argument] for each in pair]


def test_a_words_twin_is_a_shortest_way_to_its_state():
    for word, twin in twins_of_words("parity", 20, 3):
        assert twin == ["1"] * (word[:-3].count("1") % 2) + word[-3:]


def test_in_arithmetic_the_state_is_more_than_the_label():
    for word, twin in twins_of_words("modular-arithmetic", 21, 2):
        assert len(twin) <= 5
        for ending in ("", "* 2", "* 0 + 1"):
            assert (eval(" ".join([*word, ending])) - eval(" ".join([*twin, ending]))) % 5 == 0
