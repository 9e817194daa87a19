import numpy as np
import pytest

import statebench_jax as sb
from statebench_jax.commands.main import main
from statebench_jax.scoring.questions import Reply
from tests.support import execute, table_of

pytestmark = pytest.mark.slow
PROGRAM = "a <- 3; b <- 7; TMP <- a; a <- b; b <- TMP;"


def test_the_gates_are_those_of_the_weights(finished_run, tmp_path):
    """By hand, from the first layer's input: the normalised embedding of each token."""
    import jax

    flags = [f"--workdir={finished_run.workdir}", f"--program={PROGRAM}", f"--out={tmp_path}"]
    assert main(["inspect", *flags]) == 0
    rows = [row for row in table_of(tmp_path / "gates.csv") if row["head"] == "layer 0, head 1"]
    tokens = finished_run.encoder.encode(finished_run.document(PROGRAM)).tokens
    assert len(rows) == len(tokens)

    ids, model = np.ones((1, len(tokens)), np.int32), finished_run.model
    seen = model.apply(
        {"params": finished_run.params},
        tokens[None],
        model.init_state(1, len(tokens)),
        ids,
        capture_intermediates=lambda module, _: module.name == "mixer_in",
    )
    x = np.asarray(seen[1]["intermediates"]["layer_0"]["mixer_in"]["__call__"][0][0])
    own = jax.device_get(finished_run.params["layer_0"]["mixer"])
    beta = 2 / (1 + np.exp(-x @ own["b"]["kernel"]))
    alpha = np.exp(
        -np.exp(own["A_log"]) * np.log1p(np.exp(x @ own["a"]["kernel"] + own["dt_bias"]))
    )
    for name, values in {"alpha": alpha, "beta": beta, "eigenvalue": alpha * (1 - beta)}.items():
        np.testing.assert_allclose([float(row[name]) for row in rows], values[:, 1], atol=1e-5)
    assert (tmp_path / "gates.png").read_bytes()[:4] == b"\x89PNG"

    later = sb.inspect(finished_run, PROGRAM, at=2, out=tmp_path).gates
    np.testing.assert_allclose(later.beta[1], beta[later.start :, 1], atol=1e-5)
    assert later.tokens[0].strip() == "TMP"


def test_the_first_wrong_place_is_found_exactly(finished_run, tmp_path, monkeypatch):
    class Tires:
        """Right until the 333rd statement."""

        def unfamiliar(self, document):
            return set()

        def reply(self, questions):
            return [self.answer(question.document) for question in questions]

        def answer(self, document):
            values = execute(document.render()[0])[0]
            slip = len(document.program) >= 333
            return Reply([str(values[name] + slip) for name in document.named_answer()], [])

    monkeypatch.setattr(type(finished_run), "scorer", lambda self: Tires())
    found = sb.inspect(finished_run, length=1000, out=tmp_path)
    assert found.first_wrong.statements == 333
    assert "first wrong after statement 333" in str(found)
    assert sb.inspect(finished_run, length=300, out=tmp_path).first_wrong is None
