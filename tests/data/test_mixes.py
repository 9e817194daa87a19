import collections
import dataclasses

import numpy as np
import pytest

import statebench_jax as sb
from statebench_jax.config import to_settings
from statebench_jax.config.task import task_kinds
from statebench_jax.data.encoding import Encoder
from statebench_jax.data.packing import Packer, derive_sizes
from statebench_jax.data.tokenizers import UNKNOWN, load_tokenizer
from statebench_jax.tasks import (
    FORMATS,
    draw_example,
    draw_training_document,
    measure,
    parse_prefix,
)
from tests.data.test_packing import whole_programs
from tests.support import CODE, execute, quick_config


def packer(changes):
    settings = to_settings(quick_config(changes))
    encoder = Encoder(load_tokenizer("compact", settings.task))
    return Packer(derive_sizes(settings, encoder), encoder)


@pytest.mark.parametrize("tokenizer_name", ["compact", "gpt2"])
@pytest.mark.parametrize("name", FORMATS)
def test_tokens_equal_the_tokenized_text_in_every_format(name, tokenizer_name, request):
    rng = np.random.default_rng(0)
    for growth, filler in [(0, ""), (0, "easy"), (8, "medium"), (8, "hard")]:
        changes = {"task.format": name, "task.growth": growth, "task.filler_kind": filler or "easy"}
        changes["task.suite"] = "strict" if growth else "published"
        task = to_settings(quick_config({**changes, "task.level": "periodic"})).task
        compact = tokenizer_name == "compact"
        tokenizer = load_tokenizer("compact", task) if compact else request.getfixturevalue("gpt2")
        kind = dataclasses.replace(task_kinds(task)[0], assignments=200)
        cell = dataclasses.replace(kind, filler=0.5 * bool(filler), filler_kind=filler)
        document = draw_training_document(rng, cell, 0.5)
        speller = Encoder(tokenizer).speller(document.format)
        assert speller.uses_table == (name != "ruler")
        tokens, is_value, _ = speller.encode(document)
        assert tokens.tolist() == tokenizer.encode("\n".join(document.render()))[0]
        assert not compact or UNKNOWN not in tokens
        assert is_value.mean() <= speller.max_value_share
        edges = np.flatnonzero(np.diff(is_value, prepend=False, append=False)).reshape(-1, 2)
        asserted = [document.format.values[v] for v in document.lines[2, document.lines[0] == 3]]
        assert [speller.read_value(tokens[a:b].tolist()) for a, b in edges] == asserted


def test_a_mix_draws_each_kind_at_even_odds():
    made = packer(
        {"task.level": "aperiodic,soluble", "task.variables": "2,7", "data.row_length": 8192}
    )
    kinds = collections.Counter(
        ("mod" in text, len(execute(text)[0]) - 1) for text in whole_programs(made, 1)
    )
    assert set(kinds) == {(False, 2), (False, 7), (True, 2), (True, 7)}
    assert min(kinds.values()) > 0.2 * kinds.total()


def test_a_mix_of_formats_poses_soluble_only_where_it_can():
    config = quick_config({"task.level": "soluble,periodic", "task.format": "ledger,ruler"})
    assert [(kind.level, kind.format.name) for kind in task_kinds(to_settings(config).task)] == [
        ("soluble", "ledger"),
        ("general-finite", "ledger"),
        ("general-finite", "ruler"),
    ]


def test_the_suite_and_the_variables_follow_until_they_are_set():
    task = to_settings(sb.get_config("hybrid:paper", {"task.growth": 32})).task
    assert (task.suite, task.variables) == ("strict", 6)
    assert to_settings(sb.get_config("hybrid", {"task.suite": "published"})).task.variables == 4
    task = to_settings(sb.get_config("hybrid", {"task.suite": "strict", "task.variables": 8})).task
    assert task.variables == 8


def test_the_curriculum_raises_sensitivity():
    plain = {"task.filler": 0, "task.reveal_rate": 0, "task.level": "periodic"}
    made = packer({**plain, "task.curriculum_steps": 90, "data.row_length": 512})

    def mean_sensitivity(step):
        texts = [made.encoder.tokenizer.decode(row.tolist()) for row in made.batch(step).tokens]
        prefixes = [p.split("a ?=")[0] for text in texts for p in text.split("<end>")[:-1]]
        return np.mean([measure(parse_prefix(CODE, p).program).sensitivity for p in prefixes])

    first, middle, last, after = map(mean_sensitivity, (0, 45, 89, 90))
    assert first + 0.03 < middle < last - 0.03
    assert first < after < last


def test_training_covers_the_tokens_of_a_thousand_variables():
    growing = {"task.suite": "strict", "task.growth": 8}
    made = packer({**growing, "task.max_assignments": 64, "data.row_length": 4096})
    seen = {token for step in range(4) for token in made.batch(step).tokens.ravel().tolist()}
    cell = dataclasses.replace(task_kinds(made.settings.task)[0], assignments=8192)
    document = draw_example(cell, 0, 0).document
    assert len(document.program.variables) == 1000
    assert set(made.encoder.encode(document).tokens.tolist()) <= seen


def test_each_factor_of_a_word_is_labelled_with_the_product_so_far():
    made = packer({"task.monoid": "Z_7"})
    vocabulary = made.encoder.tokenizer.vocabulary
    tokens, _, places, targets, weights, _ = made.row(0, 0)
    expected, total, answered = {}, 0, False
    for place, word in enumerate(vocabulary[token] for token in tokens):
        if word == "<end>":
            total, answered = 0, False
        elif word == "=" or (word.isdigit() and not answered):
            total, answered = (total + int(word.replace("=", "0"))) % 7, word == "="
            expected[place] = str(total)
    scored = zip(places[weights > 0].tolist(), targets[weights > 0], strict=True)
    assert {place: vocabulary[target] for place, target in scored} == expected
    assert len(expected) > 60
