"""Which mixers have a rounded form. Results say "rounded", so the setting must have an effect."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from statebench_jax.config.schema import Model
from statebench_jax.errors import StateBenchError
from statebench_jax.models.layers import compute_dtype
from statebench_jax.models.mixer import Mixer
from statebench_jax.models.stack import Stack


def check_rounding(model: Stack) -> None:
    if model.config.rounding and not rounded_parts(model):
        raise StateBenchError(
            "model.rounding changes nothing in this model. It needs a gdn layer, or a plug-in "
            "that declares `rounded_form` or calls write_gate or written. "
            "Use --config.model.rounding=false"
        )


def rounded_parts(model: Stack) -> list[str]:
    """What `model.rounding` rounds, in the words of each kind of mixer that has a rounded form."""
    parts = []
    for mixer in dict.fromkeys(model.mixers):
        if mixer.rounded_form:
            parts.append(mixer.rounded_form)
        elif mixer.rounded_form is None and _asks_whether_to_round(mixer, model.config):
            parts.append(f"the mixer {mixer.__name__}")
    return list(dict.fromkeys(parts))


class _WatchedSwitch(int):
    """Stands in for `True`, and notes whether anything asked."""

    asked = False
    __hash__ = object.__hash__  # so that no trace that was cached for `True` is used

    def __bool__(self) -> bool:
        self.asked = True
        return True


def _asks_whether_to_round(mixer: type[Mixer], config: Model) -> bool:
    """For a plug-in that does not say. `write_gate` and `written` ask on its behalf."""
    switch = _WatchedSwitch(True)
    module = mixer(dataclasses.replace(config, rounding=switch))  # type: ignore[arg-type]

    def call() -> None:
        x = jnp.zeros((1, 1, config.width), compute_dtype(config))
        ids = jnp.ones((1, 1), jnp.int32)
        further: dict[str, Any] = {"tokens": ids} if mixer.takes_tokens else {}
        module.init(jax.random.key(0), x, module.init_state(1, 1), ids, **further)

    jax.eval_shape(call)
    return switch.asked
