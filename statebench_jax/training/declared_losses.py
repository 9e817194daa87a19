"""The extra losses that a model's mixers declare: gathering, checking and summing them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from statebench_jax.config.schema import Train
from statebench_jax.data.packing import Batch
from statebench_jax.errors import StateBenchError
from statebench_jax.models.extra_losses import ExtraLoss, Observed, Step
from statebench_jax.models.shown import last_mixer_output, shown_by_name
from statebench_jax.models.stack import Params, Stack
from statebench_jax.storage.python_files import reporting_errors

Terms = dict[str, Float[Array, ""]]

# What a line of `metrics.jsonl` holds besides the extra losses.
_LOGGED = (
    *("step", "loss", "accuracy", "grad_norm", "learning_rate", "skipped_steps"),
    *("tokens", "tokens_per_second", "format_version"),
)


@dataclasses.dataclass(frozen=True)
class DeclaredLosses:
    losses: tuple[ExtraLoss, ...]

    @classmethod
    def of(cls, model: Stack, train: Train) -> "DeclaredLosses":
        """A loss that several mixers declare counts once."""
        by_name: dict[str, ExtraLoss] = {}
        logged = (*_LOGGED, "consistency") if train.consistency else _LOGGED
        for mixer in dict.fromkeys(model.mixers):
            with reporting_errors(f"extra_losses of the mixer {mixer.__name__}"):
                declared = {loss.name: loss for loss in mixer.extra_losses(train)}
            for name, loss in declared.items():
                if name in logged or by_name.setdefault(name, loss) != loss:
                    raise StateBenchError(
                        f"the mixer {mixer.__name__} declares an extra loss named '{name}', and "
                        "another loss or metric has that name. Rename it."
                    )
        return cls(tuple(by_name.values()))

    @property
    def names(self) -> list[str]:
        return [loss.name for loss in self.losses]

    @property
    def collections(self) -> list[str]:
        """The Flax collections that the forward pass must fill for `measure`."""
        return ["intermediates"] if self.losses else []

    def check(self, model: Stack) -> None:
        """Refuse a loss that needs what no layer shows, or that fails. Nothing is compiled."""

        def try_out(params: Params) -> None:
            tokens, places = jnp.ones((2, 5), jnp.int32), jnp.ones((2, 3), jnp.int32)
            inputs = (tokens, model.init_state(*tokens.shape), tokens, places)
            _, variables = model.apply({"params": params}, *inputs, mutable=self.collections)
            batch: Any = Batch(tokens, tokens, places, places, jnp.ones(places.shape))  # type: ignore[arg-type]
            self.weighted(self.measure(variables, params, batch, jnp.ones(())), 0)

        if self.losses:
            jax.eval_shape(try_out, nn.unbox(model.abstract_params()))

    def measure(
        self,
        variables: Mapping[str, Any],
        params: Params,
        batch: Batch,
        row_weight: Float[Array, ""],
    ) -> Terms:
        """Sums, so that the parts of a batch add up. A row counts as `row_weight` answers."""
        if not self.losses:
            return {}
        observed = Observed(
            shown_by_name(variables),
            last_mixer_output(variables),
            jnp.asarray(batch.places),
            jnp.asarray(batch.targets),
            params["embedding"],
        )
        return {loss.name: total(loss, observed, batch, row_weight) for loss in self.losses}

    def weighted(self, terms: Terms, step: Step) -> Float[Array, ""]:
        by_name = {loss.name: loss for loss in self.losses}
        return jnp.asarray(sum(by_name[name].weight_at(step) * terms[name] for name in terms))


def total(
    loss: ExtraLoss, observed: Observed, batch: Batch, row_weight: Float[Array, ""]
) -> Float[Array, ""]:
    if loss.needs and not observed.shown.get(loss.needs):
        raise StateBenchError(
            loss.advice
            or f"the extra loss {loss.name} needs '{loss.needs}', which no layer shows. Call "
            f"self.show('{loss.needs}', value) in the mixer."
        )
    with reporting_errors(f"the extra loss {loss.name} failed"):
        values = loss.measure(observed)
    shapes = {"answer": batch.weights.shape, "row": batch.weights.shape[:1]}
    if jnp.shape(values) != shapes.get(loss.per):
        raise StateBenchError(
            f"the extra loss {loss.name} is per {loss.per}, and gave the shape "
            f"{jnp.shape(values)}. It must be {shapes['row']} per row, or "
            f"{shapes['answer']} per answer."
        )
    return jnp.sum(batch.weights * values) if loss.per == "answer" else row_weight * jnp.sum(values)
