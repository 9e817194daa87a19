"""The training state, and the one jitted step that advances it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from statebench_jax import sharding
from statebench_jax.config import Settings
from statebench_jax.data.packing import Batch
from statebench_jax.models.stack import Params, Stack
from statebench_jax.training.optimizer import learning_rate, make_optimizer

Metrics = dict[str, Float[Array, ""]]


class TrainState(NamedTuple):
    step: Int[Array, ""]
    params: Params
    optimizer: optax.OptState
    seen: Bool[Array, " vocab"]  # the tokens that training has shown

    def items(self) -> dict[str, Any]:
        """The parts of a checkpoint. Evaluation reads `weights` alone."""
        weights = {"params": self.params, "seen": self.seen}
        return {"weights": weights, "optimizer": {"step": self.step, "state": self.optimizer}}

    @classmethod
    def from_items(cls, items: dict[str, Any]) -> "TrainState":
        weights, optimizer = items["weights"], items["optimizer"]
        return cls(optimizer["step"], weights["params"], optimizer["state"], weights["seen"])


class Trainer:
    """Pure functions of a `TrainState`, compiled for one mesh."""

    def __init__(self, settings: Settings, model: Stack, mesh: Mesh):
        self.settings, self.model, self.mesh = settings, model, mesh
        self._optimizer = make_optimizer(settings.train)

        whole = sharding.named(mesh)
        params = sharding.param_shardings(mesh, model.abstract_params())
        shapes = jax.eval_shape(self._init)
        moments = optax.tree_utils.tree_map_params(
            self._optimizer,
            lambda _, place: place,
            shapes.optimizer,
            params,
            transform_non_params=lambda _: whole,
        )
        shardings: Any = TrainState(whole, params, moments, whole)  # type: ignore[arg-type]
        self.abstract_state: TrainState = jax.tree.map(
            lambda leaf, place: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=place),
            shapes,
            shardings,
        )
        self.init = jax.jit(self._init, out_shardings=shardings)
        self._compiled = jax.jit(self._step, out_shardings=(shardings, whole), donate_argnums=0)

    def step(self, state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
        """One update. It gives up `state`'s buffers, and does not wait for the device."""
        parts = self.settings.train.accumulation
        split = Batch(*(x.reshape(parts, -1, x.shape[-1]) for x in batch))
        with jax.set_mesh(self.mesh):
            return self._compiled(
                state, jax.device_put(split, sharding.named(self.mesh, None, "batch"))
            )

    def _init(self) -> TrainState:
        params = self.model.init_params(jax.random.key(jnp.uint32(self.settings.seed)))
        seen = jnp.zeros(self.model.config.vocab_size, bool)
        return TrainState(jnp.zeros((), jnp.int32), params, self._optimizer.init(params), seen)

    def _objective(self, params: Params, batch: Batch) -> tuple[Float[Array, ""], Metrics]:
        """Sums over the scored tokens, so that the parts of a batch add up exactly."""
        places = None if self.settings.data.loss_on == "all" else batch.places
        empty = self.model.init_state(*batch.tokens.shape)
        logits, _ = self.model.apply(
            {"params": params}, batch.tokens, empty, batch.segment_ids, places
        )
        log_total = jax.nn.logsumexp(logits, axis=-1)
        chosen = jnp.take_along_axis(logits, batch.targets[..., None], axis=-1)[..., 0]
        sums = {
            "loss": jnp.sum(batch.weights * (log_total - chosen)),
            "accuracy": jnp.sum(batch.weights * (chosen >= logits.max(axis=-1))),
        }
        return sums["loss"] + self.settings.train.z_loss * jnp.sum(
            batch.weights * log_total**2
        ), sums

    def _step(self, state: TrainState, parts: Batch) -> tuple[TrainState, Metrics]:
        def add(totals: Any, part: Batch) -> tuple[Any, None]:
            found = jax.grad(self._objective, has_aux=True)(state.params, part)
            return jax.tree.map(jnp.add, totals, found), None

        zero = jnp.zeros((), jnp.float32)
        totals = (jax.tree.map(jnp.zeros_like, state.params), {"loss": zero, "accuracy": zero})
        totals, _ = jax.lax.scan(add, totals, parts)
        scored = jnp.maximum(parts.weights.sum(), 1)
        grads, metrics = jax.tree.map(lambda total: total / scored, totals)

        updates, optimizer = self._optimizer.update(grads, state.optimizer, state.params)
        metrics["grad_norm"] = optax.tree_utils.tree_norm(grads)
        metrics["learning_rate"] = learning_rate(self.settings.train, state.step)
        params = optax.apply_updates(state.params, updates)
        seen = state.seen.at[parts.tokens].set(True)
        return TrainState(state.step + 1, params, optimizer, seen), metrics
