import jax
import numpy as np
from jax.test_util import check_grads

from statebench_jax.ops import causal_convolution, last_segment_id, segment_starts

RNG = np.random.default_rng(0)
X, KERNEL = RNG.normal(size=(2, 12, 3)).astype("f"), RNG.normal(size=(4, 3)).astype("f")
IDS = np.array([[0, 1, 1, 0, 0, 1, 2, 2, 0, 1, 1, 1], [3, 3, 3, 3, 3, 3, 3, 4, 0, 0, 4, 0]])


def test_pieces_padding_and_documents_match_numpy():
    expected = np.zeros_like(X)
    for row, places in [(0, [1, 2, 5]), (0, [6, 7]), (0, [9, 10, 11]), (1, range(7)), (1, [7, 10])]:
        for channel in range(3):
            full = np.convolve(X[row, places, channel], KERNEL[::-1, channel])
            expected[row, places, channel] = full[: len(places)]

    @jax.jit
    def step(x, ids, taps, previous):
        out, taps = causal_convolution(x, KERNEL, taps, ids != 0, segment_starts(ids, previous))
        return out, taps, last_segment_id(ids, previous)

    for size in (1, 4, 12):
        state, outputs = (np.zeros((2, 3, 3), "f"), np.zeros(2, np.int32)), []
        for start in range(0, 12, size):
            out, *state = step(X[:, start : start + size], IDS[:, start : start + size], *state)
            outputs.append(out)
        found = np.concatenate(outputs, axis=1)
        np.testing.assert_allclose(found[IDS != 0], expected[IDS != 0], atol=1e-5)


def test_gradients_match_finite_differences():
    function = jax.jit(lambda *a: causal_convolution(*a, IDS != 0, segment_starts(IDS)))
    check_grads(function, (X, KERNEL, X[:, :3]), order=1, modes=["rev"], eps=1e-2)
