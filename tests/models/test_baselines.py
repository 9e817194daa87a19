"""Each baseline against its definition, a token at a time in NumPy."""

import numpy as np
import pytest

import statebench_jax as sb
from tests.models.baselines import (
    CONFIG,
    WIDTH,
    H,
    K,
    V,
    X,
    convolved,
    normed,
    run,
    shipped,
    sigmoid,
    silu,
)
from tests.support import need_module


@pytest.mark.parametrize("steps", [2, 4])
def test_deltaproduct_is_a_product_of_householder_steps(steps):
    ours, p = run(shipped("deltaproduct", {"mixer.steps": steps}))
    mixed = silu(convolved(X @ p["qkv"]["kernel"], p["conv"]))
    state, outputs = np.zeros((H, K, V)), np.zeros((len(X), H, V))
    for t, x in enumerate(X):
        q, k, v = np.split(mixed[t], [H * K, H * K * (1 + steps)])
        q, k, v = q.reshape(H, K), k.reshape(steps, H, K), v.reshape(steps, H, V)
        q, k = (a / np.sqrt((a**2).sum(-1, keepdims=True) + 1e-6) for a in (q, k))
        beta = 2 * sigmoid(x @ p["b"]["kernel"]).reshape(steps, H)
        alpha = np.exp(-np.exp(p["A_log"]) * np.logaddexp(0, x @ p["a"]["kernel"] + p["dt_bias"]))
        for h in range(H):
            state[h] *= alpha[h]
            for j in range(steps):
                householder = np.eye(K) - beta[j, h] * np.outer(k[j, h], k[j, h])
                state[h] = householder @ state[h] + beta[j, h] * np.outer(k[j, h], v[j, h])
            outputs[t, h] = state[h].T @ q[h] / K**0.5
    outputs = normed(outputs, p["out_norm"]["scale"]).reshape(len(X), -1)
    expected = (outputs * silu(X @ p["gate"]["kernel"])) @ p["out"]["kernel"]
    np.testing.assert_allclose(ours, expected, atol=2e-4)


def test_mamba2_is_its_recurrence():
    ours, p = run(shipped("mamba2"))
    mixed = silu(convolved(X @ p["xbc"]["kernel"], p["conv"]) + p["conv_bias"])
    state, outputs = np.zeros((H, K, V)), np.zeros((len(X), H, V))
    for t, x in enumerate(X):
        values, b, c = np.split(mixed[t], [H * V, H * V + K])
        step = np.logaddexp(0, x @ p["dt"]["kernel"] + p["dt_bias"])
        for h, value in enumerate(values.reshape(H, V)):
            state[h] = np.exp(-np.exp(p["A_log"][h]) * step[h]) * state[h]
            state[h] += step[h] * np.outer(b, value)
            outputs[t, h] = state[h].T @ c + p["D"][h] * value
    gated = outputs.reshape(len(X), -1) * silu(X @ p["gate"]["kernel"])
    expected = normed(gated, p["out_norm"]["scale"]) @ p["out"]["kernel"]
    np.testing.assert_allclose(ours, expected, atol=2e-4)


def test_mamba2_matches_transformers():
    torch = need_module("torch", "peers")
    theirs = need_module("transformers.models.mamba2.modeling_mamba2", "peers")
    shape = {"num_heads": H, "head_dim": V, "state_size": K, "expand": 1, "n_groups": 1}
    torch.manual_seed(0)
    config = theirs.Mamba2Config(hidden_size=WIDTH, num_hidden_layers=1, chunk_size=16, **shape)
    peer = theirs.Mamba2Mixer(config, 0).requires_grad_(False).eval()
    w = {name: value.numpy() for name, value in peer.state_dict().items()}
    parts = np.split(w["in_proj.weight"].T, [H * V, 2 * (H * V + K)], axis=1)
    params = {n: {"kernel": part} for n, part in zip(("gate", "xbc", "dt"), parts, strict=True)}
    params |= {name: w[name] for name in ("A_log", "dt_bias", "D")}
    params |= {"conv": w["conv1d.weight"][:, 0].T, "conv_bias": w["conv1d.bias"]}
    params |= {"out_norm": {"scale": w["norm.weight"]}, "out": {"kernel": w["out_proj.weight"].T}}
    expected = peer(torch.from_numpy(X[None])).numpy()[0]
    np.testing.assert_allclose(run(shipped("mamba2"), params)[0], expected, atol=1e-5)


def test_the_lstm_is_its_recurrence():
    ours, p = run(shipped("lstm:small"))
    cell, hidden, outputs = np.zeros(WIDTH), np.zeros(WIDTH), []
    for x in X:
        i, f, g, o = np.split(np.append(x, hidden) @ p["gates"]["kernel"] + p["gates"]["bias"], 4)
        cell = sigmoid(f + 1) * cell + sigmoid(i) * np.tanh(g)
        hidden = sigmoid(o) * np.tanh(cell)
        outputs.append(hidden)
    np.testing.assert_allclose(ours, outputs, atol=1e-5)


def test_the_tiny_lstm_has_one_gate_for_writing_and_forgetting():
    ours, p = run(shipped("lstm"))
    cell, hidden, outputs = np.zeros(WIDTH), np.zeros(WIDTH), []
    for x in X:
        i, g, o = np.split(np.append(x, hidden) @ p["gates"]["kernel"] + p["gates"]["bias"], 3)
        cell += sigmoid(i - 3) * (np.tanh(g) - cell)
        hidden = sigmoid(o) * np.tanh(cell)
        outputs.append(hidden)
    np.testing.assert_allclose(ours, outputs, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["deltaproduct", "kda", "mamba2", "mamba3", "pd_ssm", "pd_ssm:small", "rwkv7"]
)
@pytest.mark.slow
def test_a_baseline_keeps_the_contract(name):
    assert sb.check_mixer(shipped(name), CONFIG) is None
