"""tokamax's TPU kernel for the delta rule, in interpret mode, on the inputs that break kernels.

It prints the kernel's largest error against `recurrent`, relative to the largest true value, over
the outputs and every gradient. Our two fast methods stand beside it. Nothing is timed.
"""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractDevice, AbstractMesh

from benchmarks.delta_rule import draw, in_jax
from statebench_jax.ops import gated_delta_rule

SHAPE = (1, 128, 1, 128, 128)


def cases() -> Iterator[tuple[str, list[np.ndarray]]]:
    q, k, v, g, beta, cotangent = draw(SHAPE)
    repeated, forgetting = np.repeat(k[:, :1], k.shape[1], axis=1), g.copy()
    forgetting[:, 37] = -np.inf
    for name, inputs in {
        "random, β up to 1": (k, v, g, beta / 2),
        "random, β up to 2": (k, v, g, beta),
        "one key, β = 0.99": (repeated, v, 0 * g, np.full_like(beta, 0.99)),
        "one key, β = 1.99": (repeated, v, 0 * g, np.full_like(beta, 1.99)),
        "log-decay of -28": (k, v, np.full_like(g, -28), beta / 2),
        "one log-decay of -inf": (k, v, forgetting, beta / 2),
    }.items():
        yield name, [q, *inputs, cotangent]


def kernel(dtype: str, *inputs: jax.Array) -> jax.Array:
    from tokamax._src.ops.kda import api

    # The public function refuses anything but a real TPU.
    operation = dataclasses.replace(api.IMPLEMENTATIONS["mosaic_tpu"], bypass_device_check=True)
    q, k, v, g, beta = (jnp.moveaxis(x, 2, 0) for x in inputs)
    q, k, v = (x.astype(dtype) for x in (q, k, v))
    out, _ = operation(q, k, v, g[..., None], beta, scale=1.0, per_channel_gate=False)
    return jnp.moveaxis(out, 0, 2).astype(jnp.float32)


def ours(method: str, *inputs: jax.Array) -> jax.Array:
    return gated_delta_rule(*inputs, method=method)[0]


def error(function: Callable[..., jax.Array], arrays: list[np.ndarray]) -> float:
    found, truth = (in_jax(f, arrays).backward() for f in (function, REFERENCE))
    # A gradient that is truly almost zero is measured against 1.
    errors = [
        np.abs(a - b).max() / max(np.abs(b).max(), 1) for a, b in zip(found, truth, strict=True)
    ]
    return float(np.max(errors))


REFERENCE = functools.partial(ours, "recurrent")


def main() -> None:
    os.environ["PALLAS_INTERPRET"] = "1"
    functions = {method: functools.partial(ours, method) for method in ("chunked", "associative")}
    functions |= {f"tokamax {t}": functools.partial(kernel, t) for t in ("float32", "bfloat16")}
    chip = AbstractMesh((), (), abstract_device=AbstractDevice("TPU v6 lite", 1, "tpu"))
    for name, arrays in cases():
        with jax.sharding.use_abstract_mesh(chip):
            cells = [
                f"{label} {error(function, arrays):.0e}" for label, function in functions.items()
            ]
        print(f"{name:<22} {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
