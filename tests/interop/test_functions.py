import json

import jax
import numpy as np
import pytest

import statebench_jax as sb
from tests.support import lines_of, need_module, quick_config, table_of

VOCABULARY = sb.dataset(quick_config()).vocab_size
TABLE = np.random.default_rng(0).normal(size=(VOCABULARY, VOCABULARY)).astype(np.float32)
FEW = {"lengths": 8, "count": 2}


def summed(tokens):
    """A causal model in NumPy, each of whose logits depends on every earlier token."""
    return np.sin(TABLE[tokens].cumsum(axis=1, dtype=np.float64))


def summed_in_pieces(tokens, total):
    totals = total + TABLE[tokens].cumsum(axis=1, dtype=np.float64)
    total[:] = totals[:, -1:]
    return np.sin(totals), total


def no_total(batch):
    return np.zeros((batch, 1, VOCABULARY))


def size_in(folder):
    return json.loads((folder / "size.json").read_text())


def assert_same_answers(ours, theirs):
    assert len(ours.examples) == len(theirs.examples) > 0
    for a, b in zip(ours.examples, theirs.examples, strict=True):
        for field in ("index", "assignments", "row", "prediction", "exact", "choice"):
            assert a[field] == b[field]
        assert a["choice_scores"] == pytest.approx(b["choice_scores"], abs=1e-4)


@pytest.mark.parametrize("streamed", [False, True])
def test_our_model_as_a_function_answers_as_it_does_in_evaluate(streamed, run_copy, tmp_path):
    run = sb.load(run_copy)

    @jax.jit
    def step(tokens, state):
        return run.model.apply({"params": run.params}, tokens, state, np.ones(tokens.shape, "i4"))

    def start(batch):
        return run.model.init_state(batch, 512)

    def whole(tokens):
        return step(tokens, start(len(tokens)))[0]

    rows = {"lengths": (8, 48), "count": 8}
    given = {"fn": step, "init_state": start} if streamed else {"fn": whole}
    theirs = sb.evaluate_function(config=run.settings, out=tmp_path / "fn", **given, **rows)
    assert_same_answers(sb.evaluate(run, **rows), theirs)


def test_streaming_gives_the_answers_of_the_whole_and_short_calls(tmp_path):
    widths = []

    def watched(tokens, total):
        widths.append(tokens.shape[1])
        return summed_in_pieces(tokens, total)

    config, rows = quick_config(), {"lengths": (8, 300), "count": 4}
    whole = sb.evaluate_function(summed, config, out=tmp_path / "a", **rows)
    pieces = sb.evaluate_function(watched, config, out=tmp_path / "b", init_state=no_total, **rows)
    assert_same_answers(whole, pieces)
    assert max(widths) == 128
    assert size_in(tmp_path / "b")["state_size"] == VOCABULARY


def test_a_torch_module_is_scored_without_dropout_and_left_in_training(tmp_path):
    torch = need_module("torch", "peers")
    embedding = torch.nn.Embedding.from_pretrained(torch.tensor(TABLE))
    module, config = torch.nn.Sequential(embedding, torch.nn.Dropout(0.5)), quick_config()
    expected = sb.evaluate_function(lambda tokens: TABLE[tokens], config, out=tmp_path / "a", **FEW)
    found = sb.evaluate_function(module, config, out=tmp_path / "b", **FEW)
    assert_same_answers(expected, found)
    assert module[1].training
    assert size_in(tmp_path / "b")["parameters"] == TABLE.size
    plain = sb.evaluate_function(lambda x: embedding(x), config, out=tmp_path / "c", **FEW)
    assert_same_answers(expected, plain)


@pytest.mark.parametrize(
    ("fn", "init_state", "message"),
    [
        (lambda x: TABLE[np.roll(x, -1, axis=1)], None, "looks ahead"),
        (lambda x: summed(x) + 0.01 * TABLE[x[:, -1:]], None, "looks ahead"),
        (lambda x: summed(x) * x.shape[1], None, "looks ahead"),
        (lambda x: summed(x) + summed(x[::-1]), None, "mixes the rows"),
        (lambda x: summed(x)[:, -1], None, r"returned the shape \[2, \d+\]"),
        (lambda x: summed(x)[..., :50], None, "Logits must have the shape"),
        (lambda x: summed(x) * np.nan, None, "NaN"),
        (lambda x: summed(x) + np.random.default_rng().normal(size=VOCABULARY), None, "dropout"),
        (lambda x: (summed(x), None), None, "give init_state"),
        (lambda x, state: summed(x), no_total, r"must return \(logits, state\)"),
        (lambda x, state: (summed(x), state), no_total, "does not stream"),
        (lambda x: 1 / 0, None, "fails on a short program.*ZeroDivisionError"),
        ("model.pt", None, "must be a function"),
    ],
)
def test_a_faulty_function_is_refused_before_anything_is_written(fn, init_state, message, tmp_path):
    with pytest.raises(sb.StateBenchError, match=message):
        sb.evaluate_function(fn, quick_config(), out=tmp_path / "out", init_state=init_state, **FEW)
    assert not (tmp_path / "out").exists()


def test_running_out_of_memory_at_one_length_loses_no_other(tmp_path):
    def limited(tokens):
        if tokens.size > 600:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return summed(tokens)

    config = quick_config()
    with pytest.warns(UserWarning, match="ran out of memory at 512 assignments"):
        found = sb.evaluate_function(limited, config, out=tmp_path / "a", lengths=(8, 64, 512))
    stored = lines_of(tmp_path / "a/examples.jsonl")
    assert {row["assignments"] for row in stored if row["outcome"] == "failed"} == {512}
    expected = sb.evaluate_function(summed, config, out=tmp_path / "b", lengths=(8, 64))
    for a, b in zip(expected.examples, found.examples[:16], strict=True):
        assert (a["prediction"], a["choice_scores"]) == (b["prediction"], b["choice_scores"])


@pytest.mark.parametrize(("weights", "scored_again"), [(None, True), ("final", False)])
def test_stored_rows_serve_only_for_weights_with_a_name(weights, scored_again, tmp_path):
    """Two models may agree on the short program that they are checked with."""

    def changed_late(tokens):
        return summed(tokens) * np.where(np.arange(tokens.shape[1]) < 128, 1, -1)[:, None]

    options = {"out": tmp_path, "weights": weights, "lengths": 64, "count": 2}
    first = sb.evaluate_function(summed, quick_config(), **options)
    second = sb.evaluate_function(changed_late, quick_config(), **options)
    assert (first.examples[0]["prediction"] != second.examples[0]["prediction"]) == scored_again
    assert [row["count"] for row in table_of(tmp_path / "results.csv")] == ["2"]


def test_the_report_sets_it_beside_a_run(run_copy, tmp_path):
    sb.evaluate(run_copy)
    sb.evaluate_function(summed, quick_config(), out=tmp_path / "summed", steps=12, parameters=7)
    sb.report([run_copy, tmp_path / "summed"], out=tmp_path / "report")
    rows = {row["model"]: row for row in table_of(tmp_path / "report/report-files/results.csv")}
    assert rows.keys() == {"hybrid", "summed"}
    assert rows["summed"]["parameters"] == "7"
    assert rows["summed"]["training_tokens"] == rows["hybrid"]["training_tokens"]
    with pytest.raises(sb.StateBenchError, match="another model's folder"):
        sb.evaluate_function(summed, quick_config(), out=run_copy)
