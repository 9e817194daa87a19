"""The curriculum: lengths grow when the model has learned the present ones."""

import collections
import statistics
from collections.abc import Sequence

from statebench_jax.config import Settings
from statebench_jax.config.schema import Task
from statebench_jax.config.task import task_kinds
from statebench_jax.data.packing import training_lengths
from statebench_jax.results.course import Course


def stages_of(task: Task) -> tuple[int, ...]:
    """The longest length of each stage, as in 8, 16, … 256."""
    doublings = training_lengths(task.min_assignments, task.max_assignments)
    return tuple(sorted(set(map(task_kinds(task)[0].fit, doublings))))


class Curriculum:
    """Where a run stands. It is a function of the accuracies that it was given, in their order.

    With `task.mastery` at 0 nothing is ever mastered, and all steps are at the last stage.

    Attributes:
      step: The steps taken so far.
      mastered_at: The step at which each of the first stages was mastered.
      recent: The accuracies of the last `task.mastery_steps` steps.
    """

    def __init__(
        self,
        settings: Settings,
        step: int = 0,
        mastered_at: Sequence[int] = (),
        recent: Sequence[float] = (),
    ):
        self._task, self._train = settings.task, settings.train
        stages = stages_of(self._task)
        self.stages = stages if self._task.mastery else stages[-1:]
        self.step, self.mastered_at = step, list(mastered_at)
        self.recent = collections.deque(recent, self._task.mastery_steps)

    @property
    def length(self) -> int:
        """The stage of the next step."""
        return self.stages[min(len(self.mastered_at), len(self.stages) - 1)]

    @property
    def is_complete(self) -> bool:
        return len(self.mastered_at) == len(self.stages)

    @property
    def last_step(self) -> int:
        """The budget, or sooner once the last stage is mastered and the rate has fallen."""
        if not self.is_complete:
            return self._train.steps
        return min(self._train.steps, self.mastered_at[-1] + round(self._falling_steps))

    @property
    def is_finished(self) -> bool:
        return self.step >= self.last_step

    @property
    def _falling_steps(self) -> float:
        """As many for a model that masters early as for one that never does."""
        return self._train.decay_fraction * self._train.steps

    def fall(self, step: int, last_step: int | None = None) -> float:
        """The share of the peak rate for the update that follows `step` earlier ones."""
        left = ((last_step or self.last_step) - step) / max(self._falling_steps, 1e-9)
        return min(1.0, left) ** self._train.decay_power

    def rate_share(self, step: int) -> float:
        """The factor that turns the budget's rate into that of a run of `last_step` steps."""
        return self.fall(step) / self.fall(step, self._train.steps)

    def judges(self, step: int) -> bool:
        """Whether the stage may change after this step."""
        if not self._task.mastery or self.is_complete:
            return False
        return step % self._task.mastery_steps == 0

    def record(self, accuracy: float) -> None:
        """Count a step, in which that share of the scored tokens was right."""
        self.step += 1
        self.recent.append(accuracy)
        if self.judges(self.step) and self._accuracy() >= self._task.mastery:
            self.mastered_at.append(self.step)

    def course(self) -> Course:
        mastered_at = tuple(self.mastered_at)
        return Course(self.stages, mastered_at, self.step, self._train.steps, self._accuracy())

    def _accuracy(self) -> float:
        return statistics.fmean(self.recent) if self.recent else 0.0
