"""Sequence operations: arrays in, arrays out. They need JAX and nothing else of this package."""

from statebench_jax.ops.attention import blockwise_attention, rotate
from statebench_jax.ops.convolution import causal_convolution
from statebench_jax.ops.delta_rule import choose_chunk_size, gated_delta_rule, resolve_method
from statebench_jax.ops.segments import last_segment_id, segment_starts

__all__ = [
    "blockwise_attention",
    "causal_convolution",
    "choose_chunk_size",
    "gated_delta_rule",
    "last_segment_id",
    "resolve_method",
    "rotate",
    "segment_starts",
]
