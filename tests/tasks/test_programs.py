import collections
import math
import tracemalloc

import numpy as np
import pytest

from statebench_jax.tasks import (
    LEVELS,
    TMP,
    Cell,
    Kind,
    Program,
    compose,
    draw_example,
    draw_training_document,
    final_state,
    level_name,
    sample_published,
    to_level,
    trace,
)
from statebench_jax.tasks.examples import draw_training_bundle
from statebench_jax.tasks.program import last_write
from tests.support import CODE, execute


def cell(level="general-finite", variables=4, assignments=32, filler=0.0):
    return Cell(level, "published", CODE, variables, filler, assignments)


def programs(count=150):
    """Drawn several at a time, as training draws them."""
    rng = np.random.default_rng(0)
    for _ in range(count // 5):
        variables, lengths = int(rng.integers(2, 17)), rng.choice([1, 3, 4, 8, 33, 256], 5)
        whole = sample_published(rng, variables, lengths)
        cuts = np.cumsum(lengths + variables + 1)[:-1]
        columns = (np.split(x, cuts) for x in (whole.kind, whole.target, whole.argument))
        for length, *arrays in zip(lengths.tolist(), *columns, strict=True):
            yield variables, length, Program(*arrays)


def text_of(program):
    return compose(program, program.registers, final_state(program), CODE).render()[0]


def names(program):
    return [CODE.registers[register] for register in program.registers]


@pytest.mark.parametrize("level", LEVELS)
def test_the_interpreter_agrees_with_a_plain_one(level):
    for _, _, source in programs():
        program = to_level(source, level)
        values, depths = execute(text_of(program))
        assert final_state(program).tolist() == [values[name] for name in names(program)]
        depth = trace(program).depth[last_write(program, program.registers, len(program))]
        assert depth.tolist() == [depths[name] for name in names(program)]


def test_levels_are_matched():
    kinds = {"r-trivial": {0}, "aperiodic": {0}, "soluble": {0, 2}, "general-finite": {0, 1}}
    for variables, _, source in programs():
        opening = execute(text_of(source[: variables + 1]))[0]
        for level in LEVELS:
            program = to_level(source, level)
            assert np.array_equal(program.target, source.target)
            assert set(program.kind.tolist()) <= kinds[level]
            expected = opening if level == "r-trivial" else execute(text_of(source))[0]
            assert execute(text_of(program))[0] == expected


def test_programs_follow_the_published_rules():
    for m, n, program in programs(300):
        lines = list(
            zip(
                *(x.tolist() for x in (program.kind, program.target, program.argument)), strict=True
            )
        )
        assert len(lines) == m + 1 + n
        assert sorted(line[:2] for line in lines[: m + 1]) == [(0, r) for r in range(m + 1)]
        state = {target: value for _, target, value in lines[: m + 1]}
        body = lines[m + 1 :]
        resets = sum(kind == Kind.LITERAL for kind, _, _ in body)
        assert min(1, n - 3) <= resets <= max(0, min(64, n - 3))
        swaps, spare = divmod(n - resets, 3)
        assert all(line[:2] == (Kind.COPY, TMP) for line in body[:spare])

        variables = range(1, m + 1)
        used, times_reset = collections.Counter(), collections.Counter()
        at, done = spare, 0
        while at < n:
            kind, target, argument = body[at]
            held = {state[v] for v in variables}
            assert len(held) == m
            if kind == Kind.LITERAL:
                assert done == times_reset.total() * max(1, round(0.8 * swaps)) // resets
                assert argument not in held
                to_come = collections.Counter(t for k, t, _ in body[at:] if k == Kind.COPY)
                rank = {v: (to_come[v], -times_reset[v]) for v in variables}
                assert rank[target] == max(rank.values())
                state[target] = argument
                times_reset[target] += 1
                at += 1
            else:
                left, right = argument, body[at + 1][2]
                assert body[at : at + 3] == [(1, TMP, left), (1, left, right), (1, right, TMP)]
                assert left != right
                assert sorted([used[left], used[right]]) == sorted(used[v] for v in variables)[:2]
                used.update([left, right])
                state[left], state[right] = state[right], state[left]
                at, done = at + 3, done + 1
        assert done == swaps


def test_the_number_of_resets_is_log_uniform():
    rng = np.random.default_rng(1)
    counts = np.array([(sample_published(rng, 4, 128).kind == 0).sum() - 5 for _ in range(2000)])
    for bound in (1, 7, 31):
        assert (counts <= bound).mean() == pytest.approx(math.log(bound + 1, 65), abs=0.03)


def test_memory_is_in_proportion_to_the_program():
    tracemalloc.start()
    draw_example(cell(variables=16, assignments=200_000), 0, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 120 * 200_000


@pytest.mark.parametrize(("share", "lines"), [(0.01, 1), (0.25, 13), (0.9, 342)])
def test_filler_changes_no_statement(share, lines):
    plain, _ = draw_example(cell(), 0, 0).document.render()
    padded, _ = draw_example(cell(filler=share), 0, 0).document.render()
    body = padded.split("\n\n")[1].split("\n")
    statements = [line for line in body if not line.startswith("//")]
    assert " ".join(statements) == plain.split("\n\n")[1]
    stops = round(np.mean([len(statement) for statement in statements]))
    assert [line for line in body if line.startswith("//")] == ["// " + "." * stops] * lines


@pytest.mark.parametrize("level", LEVELS)
def test_reveals_are_true_and_test_rows_have_none(level):
    rng = np.random.default_rng(0)
    prefix, completion = draw_training_document(rng, cell(level, 4, 256, 0.25), 1.0).render()
    execute(f"{prefix}\n{completion}")
    assert prefix.count("?=") >= (256 - 64) // 3
    assert "?=" not in draw_example(cell(level), 0, 0).document.render()[0]


def test_test_rows_follow_their_seed_and_share_a_program_across_levels():
    def completion(level, seed, index):
        return draw_example(cell(level), seed, index).document.render()[1]

    assert len({completion(level, 5, 1) for level in LEVELS[1:]}) == 1
    assert len({completion("soluble", *key) for key in [(5, 1), (5, 2), (6, 1)]}) == 3


def test_published_level_names_are_read():
    given = ["solvable", "periodic", "General Finite", "r_trivial"]
    assert list(map(level_name, given)) == ["soluble", *["general-finite"] * 2, "r-trivial"]


def test_programs_drawn_together_keep_their_own_initial_values_and_filler():
    lengths, filler = np.array([8, 64, 1, 32]), np.array([0, 0.5, 0.25, 0])
    bundle = draw_training_bundle(
        np.random.default_rng(0), cell("r-trivial"), lengths, filler, np.array([1, 0, 0, 0.5])
    )
    texts = [document.render() for document in bundle.documents()]
    for prefix, completion in texts:
        opening = "; ".join(prefix.split(";")[:5]) + ";"
        assert execute(prefix + completion)[0] == execute(opening)[0]
    assert len({completion for _, completion in texts}) == 4
    assert [prefix.count("//") for prefix, _ in texts] == [0, 70, 2, 0]
    assert ["?=" in prefix for prefix, _ in texts] == [True, False, False, True]
