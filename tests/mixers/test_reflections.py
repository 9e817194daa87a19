import flax.linen as nn
import jax
import numpy as np
import pytest

import statebench_jax as sb
from statebench_jax.config.schema import Model
from statebench_jax.mixers.reflections import Reflections

HEADS, KEYS, VALUES, STEPS = 2, 4, 3, 3
SHAPE = {"gdn_heads": HEADS, "gdn_key_dim": KEYS, "gdn_value_dim": VALUES}
CONFIG = Model(width=8, beta_stretch=1.2, silent_reflections=True, dtype="float32", **SHAPE)


def by_hand(weights, x, segment_ids, addressed):
    """One row, in float64, with the whole state and not its change."""

    def project(name, token, *shape):
        return (token @ weights[name]["kernel"]).reshape(*shape)

    outputs, betas, last_id = [], [], 0
    for token, segment_id in zip(x, segment_ids, strict=True):
        if segment_id != last_id:
            state, last_id = weights["first"].copy(), segment_id
        keys = project("k", token, STEPS, HEADS, KEYS)
        gates = 1 / (1 + np.exp(-project("b", token, STEPS, HEADS) - 0.5))
        betas.append(np.clip(2.4 * gates - 0.2, 0, 2))
        for step, head in np.ndindex(STEPS, HEADS):
            k, beta = keys[step, head] / np.linalg.norm(keys[step, head]), betas[-1][step, head]
            v = project("v", token, STEPS, HEADS, VALUES)[step, head] if addressed else 0
            state[head] += beta * np.outer(k, (2 - beta) * v - k @ state[head])
        q = weights["query"] + (project("q", token, HEADS, KEYS) if addressed else 0)
        read = np.einsum("hk,hkv->hv", q, state)
        read *= weights["out_norm"]["scale"] / np.sqrt((read**2).mean(-1, keepdims=True) + 1e-5)
        outputs.append(project("out", read.ravel(), -1))
    assert {0, 2} <= set(np.ravel(betas))
    return outputs


@pytest.mark.parametrize("addressed", [True, False])
def test_it_is_its_recurrence(addressed):
    mixer = Reflections(CONFIG, steps=STEPS, gate_bias=0.5, addressed=addressed)
    rng, segment_ids = np.random.default_rng(0), np.repeat([[1, 2]], 20, axis=1)
    inputs = rng.normal(size=(1, 40, 8)).astype(np.float32), mixer.init_state(1, 40), segment_ids
    shapes = jax.eval_shape(mixer.init, jax.random.key(0), *inputs)["params"]
    weights = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), nn.unbox(shapes))
    y, _ = jax.jit(mixer.apply)({"params": weights}, *inputs)
    expected = by_hand(weights, inputs[0][0], segment_ids[0], addressed)
    np.testing.assert_allclose(y[0], expected, atol=2e-4)


@pytest.mark.slow
@pytest.mark.full
@pytest.mark.parametrize(("task", "length"), [({}, 2048), ({"task.monoid": "S5"}, 4096)])
def test_the_recipe_stays_exact_far_beyond_its_training(task, length, tmp_path):
    run = sb.fit(sb.get_config("reflections", task), tmp_path)
    (row,) = sb.evaluate(run, lengths=[length]).rows
    assert row["exact"] >= 0.99
