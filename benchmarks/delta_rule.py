"""The gated delta rule against MaxText's and transformers', or on a GPU flash-linear-attention's.

All run in float32 on the same inputs. A peer runs at each chunk size and keeps its best; ours run
as a user gets them. Outputs and gradients must agree before anything is timed. With --bfloat16,
q, k and v have that type and our precision is `default`, which is how `paper` trains.

The allocator keeps freed memory for all, as in our commands. With --no-keep-memory it is left as
Python starts it, where the peers' large temporaries cost them page faults.
"""

import argparse
import functools
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import timing
from statebench_jax.ops import gated_delta_rule

SHAPES = [
    (8, 512, 2, 16, 32),  # a `tiny` step's
    (32, 256, 4, 32, 32),
    (2, 2048, 8, 64, 128),
    (1, 16384, 4, 32, 64),
    (1, 8192, 8, 128, 256),
]
CHUNKS = (16, 32, 64, 128)
OURS = ("auto", "chunked", "associative")
PASSES = ("forward", "backward")
FLOOR = 2.5  # of the geometric mean, forward with backward


class Contender(NamedTuple):
    forward: Callable[[], Any]
    backward: Callable[[], Any]  # forward too: the output, then the gradient of each input


def draw(shape: Sequence[int], dtype: type = np.float32) -> list[np.ndarray]:
    """q, k, v, log-decay, β, and the output's cotangent."""
    *tokens, key_dim, value_dim = shape
    rng = np.random.default_rng(0)
    q, k = rng.standard_normal((2, *tokens, key_dim), np.float32)
    v, cotangent = rng.standard_normal((2, *tokens, value_dim), np.float32)
    g, beta = rng.random((2, *tokens), np.float32)
    k /= np.linalg.norm(k, axis=-1, keepdims=True)
    q, k, v, cotangent = (x.astype(dtype) for x in (q, k, v, cotangent))
    return [q, k, v, -0.1 * g, 2 * beta, cotangent]


def in_jax(function: Callable[..., jax.Array], arrays: Sequence[np.ndarray]) -> Contender:
    def both(*inputs: jax.Array) -> list[jax.Array]:
        out, back = jax.vjp(function, *inputs[:5])
        return [out, *back(inputs[5])]

    inputs = [jnp.asarray(x) for x in arrays]
    return Contender(
        functools.partial(jax.jit(function), *inputs[:5]), functools.partial(jax.jit(both), *inputs)
    )


def in_torch(function: Callable[..., Any], arrays: Sequence[np.ndarray]) -> Contender:
    import torch

    on_gpu = jax.default_backend() == "gpu"
    *inputs, cotangent = (torch.from_dlpack(jnp.asarray(x)).clone() for x in arrays)
    inputs = [x.requires_grad_() for x in inputs]

    def run(backward: bool) -> list[Any]:
        with torch.set_grad_enabled(backward):
            out = function(*inputs)[0]
        found = [out.detach(), *(torch.autograd.grad(out, inputs, cotangent) if backward else ())]
        if on_gpu:
            torch.cuda.synchronize()
        return found

    return Contender(lambda: run(False)[0], lambda: run(True))


def ours(method: str, arrays: Sequence[np.ndarray]) -> Contender:
    precision = "highest" if arrays[0].dtype == np.float32 else "default"
    rule = functools.partial(gated_delta_rule, method=method, precision=precision)

    def function(q: jax.Array, *others: jax.Array) -> jax.Array:
        return rule(q * q.shape[-1] ** -0.5, *others)[0]  # the peers scale q themselves

    return in_jax(function, arrays)


def maxtext(arrays: Sequence[np.ndarray]) -> Iterator[tuple[int, Contender]]:
    from maxtext.models.qwen3 import jax_chunk_gated_delta_rule

    def function(size: int, *inputs: jax.Array) -> jax.Array:
        return jax_chunk_gated_delta_rule(*inputs, chunk_size=size, compute_dtype=jnp.float32)[0]

    for size in CHUNKS:
        yield size, in_jax(functools.partial(function, size), arrays)


def transformers(arrays: Sequence[np.ndarray]) -> Iterator[tuple[int, Contender]]:
    from transformers.models.olmo_hybrid.modeling_olmo_hybrid import torch_chunk_gated_delta_rule

    for size in CHUNKS:
        function = functools.partial(torch_chunk_gated_delta_rule, chunk_size=size)
        yield size, in_torch(function, arrays)


def fla(arrays: Sequence[np.ndarray]) -> Iterator[tuple[int, Contender]]:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    yield 64, in_torch(chunk_gated_delta_rule, arrays)


# Each gives a contender for every chunk size that it takes.
PEERS = {"maxtext": maxtext, "transformers": transformers, "fla": fla}


def check(name: str, contender: Contender, truth: Sequence[np.ndarray]) -> None:
    """This also compiles both passes."""
    pairs = zip([contender.forward(), *contender.backward()], [truth[0], *truth], strict=True)
    tolerance = 1e-2 if name == "fla" else 1e-3  # fla's products are in TF32
    if truth[0].dtype != np.float32:
        tolerance = 5e-2
    for found, expected in pairs:
        found = np.asarray(found.float().cpu() if hasattr(found, "cpu") else found, np.float32)
        expected = expected.astype(np.float32)
        error = np.abs(found - expected).max() / np.abs(expected).max()
        if not error < tolerance:
            sys.exit(f"{name} differs from auto by {error:.1e}, so timing it would mean nothing.")


def measure(
    arrays: Sequence[np.ndarray], peers: Sequence[str], rounds: int
) -> dict[str, dict[str, tuple[float, int]]]:
    """For each pass and contender, its time and its chunk size."""
    mine = {method: ours(method, arrays) for method in OURS}
    truth = [np.asarray(x) for x in mine["auto"].backward()]
    finalists: dict[str, dict[str, tuple[float, int, Callable[[], Any]]]] = {p: {} for p in PASSES}
    entrants = [(method, 0, contender) for method, contender in mine.items()]
    for name in peers:
        entrants += [(name, size, contender) for size, contender in PEERS[name](arrays)]
    for name, size, contender in entrants:
        check(name, contender, truth)
        for kind, seconds in timing.race(contender._asdict(), 1 if name in OURS else 2).items():
            if seconds < finalists[kind].get(name, [np.inf])[0]:
                finalists[kind][name] = seconds, size, getattr(contender, kind)
    results = {}
    for kind, entries in finalists.items():
        times = timing.race({name: entry[2] for name, entry in entries.items()}, rounds)
        # A peer keeps the time of its trial if that was better.
        results[kind] = {
            name: (times[name] if name in OURS else min(times[name], trial), size)
            for name, (trial, size, _) in entries.items()
        }
    return results


def main() -> int:
    peers = ["fla"] if jax.default_backend() == "gpu" else ["maxtext", "transformers"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=peers)
    parser.add_argument("--keep-memory", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--bfloat16", action="store_true")
    flags = parser.parse_args()
    packages = ["fla-core" if name == "fla" else name for name in flags.peers]
    timing.start(*packages, "torch", keep_memory=flags.keep_memory)
    ratios: dict[tuple[str, str], list[float]] = {(p, m): [] for p in PASSES for m in OURS}
    for shape in SHAPES:
        arrays = draw(shape, jnp.bfloat16 if flags.bfloat16 else np.float32)
        for kind, times in measure(arrays, flags.peers, flags.rounds).items():
            peer = min(seconds for name, (seconds, _) in times.items() if name not in OURS)
            cells = []
            for name, (seconds, size) in times.items():
                if name in OURS:
                    ratios[kind, name].append(peer / seconds)
                note = f"chunk {size}" if size else f"{peer / seconds:.2f}×"
                cells.append(f"{name} {1000 * seconds:,.2f} ms ({note})")
            print(f"{shape} {kind}: {', '.join(cells)}", flush=True)
    for (kind, method), by_shape in ratios.items():
        mean = statistics.geometric_mean(by_shape)
        print(f"{method}, {kind}: geometric mean {mean:.2f}, worst shape {min(by_shape):.2f}")
    met = timing.verdict(
        "auto, backward", statistics.geometric_mean(ratios["backward", "auto"]), FLOOR
    )
    return 0 if met or jax.default_backend() != "cpu" else 1


if __name__ == "__main__":
    sys.exit(main())
