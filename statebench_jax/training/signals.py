"""The earlier home of `statebench_jax.signals`, kept for programs that import it from here."""

from statebench_jax.signals import deferred_signals as deferred_signals
