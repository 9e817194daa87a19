"""StateBench's programs: how they are drawn, rewritten, run and written down. NumPy only."""

from statebench_jax.tasks.choices import draw_choices
from statebench_jax.tasks.documents import Bundle, Document, compose
from statebench_jax.tasks.examples import Cell, Example, draw_example, draw_training_document
from statebench_jax.tasks.formats import FORMATS, Format, get_format
from statebench_jax.tasks.levels import LEVELS, level_name, to_level
from statebench_jax.tasks.program import TMP, VALUES, Kind, Program, final_state, trace
from statebench_jax.tasks.sampler import SUITES, sample_published

__all__ = [
    "FORMATS",
    "LEVELS",
    "SUITES",
    "TMP",
    "VALUES",
    "Bundle",
    "Cell",
    "Document",
    "Example",
    "Format",
    "Kind",
    "Program",
    "compose",
    "draw_choices",
    "draw_example",
    "draw_training_document",
    "final_state",
    "get_format",
    "level_name",
    "sample_published",
    "to_level",
    "trace",
]
