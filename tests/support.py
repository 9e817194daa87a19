"""What several test files share: a quick config, a plain interpreter, and the command line."""

import csv
import importlib.util
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

import statebench_jax as sb
from statebench_jax.config.schema import Task
from statebench_jax.data.encoding import Encoder
from statebench_jax.data.tokenizers import load_tokenizer
from statebench_jax.storage import hub
from statebench_jax.tasks import get_format

ROOT = Path(__file__).parents[1]
CODE = get_format("integer-code")
SIX = ["hybrid", "hybrid_positive", "gdn", "gdn_positive", "transformer_rope", "transformer_nope"]

# The paper's programs on a fixed schedule, with AdamW alone, which compiles sooner than Muon.
PLAIN_RECIPE = {
    "task.suite": "published",
    "task.mastery": 0,
    "task.reveal_rate": 0.5,
    "train.muon_rate": 0,
    "train.decay_fraction": 0.3,
}
RELEASED_DEFAULTS = {**PLAIN_RECIPE, "task.short_steps": 300, "model.slow_decay": True}

QUICK = {
    **PLAIN_RECIPE,
    "model.layers": "gdn,attention",
    "model.width": 16,
    "model.mlp_width": 16,
    "model.attention_head_dim": 8,
    "model.gdn_key_dim": 8,
    "model.gdn_value_dim": 8,
    "task.max_assignments": 8,
    "train.steps": 12,
    "train.warmup_steps": 2,
    "train.log_every": 1,
    "checkpoint.every": 4,
    "eval.lengths": "8,16",
    "eval.count": 8,
    "eval.segment": 32,
}

# Three stages, with a bar that a guess reaches.
BY_MASTERY = {
    "model.layers": "local",
    "task.language": "parity",
    "task.min_assignments": 4,
    "task.max_assignments": 16,
    "task.mastery": 0.4,
    "task.mastery_steps": 3,
    "train.steps": 100,
    "train.learning_rate": 0.02,
    "train.decay_fraction": 0.12,
    "checkpoint.every": 5,
    "checkpoint.keep": 20,
}

# The options of `configs/exact.py`, whose second stage starts half way.
EXACT_OPTIONS = {
    "model.layers": "local,gdn",
    "model.gdn_convolutions": False,
    "model.decay": False,
    "model.beta_stretch": 1.2,
    "model.silent_reflections": True,
    "model.rounding": True,
    "train.muon_rate": 0.02,
    "train.code_loss": 3,
    "train.beta_penalty": 2,
    "train.key_penalty": 1,
    "train.penalty_step": 6,
}


def quick_config(changes=None):
    return sb.get_config("hybrid", {**QUICK, **(changes or {})})


def quick_flags(changes=None):
    values = {**QUICK, **(changes or {})}
    return ["--config=hybrid", *(f"--config.{key}={value}" for key, value in values.items())]


def start(*arguments, **options):
    return start_python("statebench_jax", *arguments, **options)


def start_python(module, *arguments, devices=1, environment=None, **options):
    """`python -m MODULE ARGUMENTS` in a process group of its own.

    It has no torch, as in the core install, and so it starts seconds sooner.
    """
    path = f"{ROOT}{os.pathsep}{ROOT / 'tests/without_torch'}"
    flags = f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count={devices}"
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        env={**os.environ, "XLA_FLAGS": flags, "PYTHONPATH": path, **(environment or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    )


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def losses(workdir):
    return [(row["step"], row["loss"]) for row in lines_of(Path(workdir) / "metrics.jsonl")]


def snapshot(folder):
    """Every file's bytes and time of change."""
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in found}


def compact_encoder():
    return Encoder(load_tokenizer("compact", Task()))


def execute(text):
    """Run `integer-code` text a line at a time, checking each assertion as it comes.

    Returns the final values and dependency lengths. It shares no code with the package.
    """
    values, depths = {}, {}
    for name, operator, right in re.findall(r"(\w+) (<-|\?=) ([^;]+);", re.sub("//.*", "", text)):
        if operator == "?=":
            assert values[name] == int(right), f"{name} is {values[name]}, not {right}"
        elif right.isdigit():
            values[name], depths[name] = int(right), 0
        elif step := re.fullmatch(rf"\({name} \+ (\d+)\) mod 100", right):
            values[name], depths[name] = (values[name] + int(step[1])) % 100, depths[name] + 1
        else:
            values[name], depths[name] = values[right], depths[right] + 1
    return values, depths


OWN_FORMAT = f"""
instruction = "Follow the beans."
scratch = "hand"
names = {json.dumps([f"jar {n}" for n in range(1, 17)])}
values = "numbers"

[statements]
literal = "Fill {{T}} with {{V}}!"
copy = "Match {{T}} to {{S}}!"
increment = "Drop {{D}} into {{T}}!"
assertion = "{{T}} holds {{V}}!"
"""


def need(found, what):
    """Skip without it, unless STATEBENCH_NO_SKIP says that everything was installed."""
    if found:
        return found
    if os.environ.get("STATEBENCH_NO_SKIP"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}", allow_module_level=True)


def need_module(name, extra):
    need(importlib.util.find_spec(name.partition(".")[0]), f"the {extra} extra")
    return importlib.import_module(name)


def pretrained(name):
    """A model's folder. The test is skipped where the hub is out of reach."""
    try:
        return hub.model_folder(name, (*hub.SMALL_FILES, *hub.WEIGHTS))
    except sb.StateBenchError as error:
        need(False, f"{name} from the hub: {error}")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)


def table_of(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))
