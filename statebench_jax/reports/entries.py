"""Finding the results under some folders, and saying how far each got."""

import dataclasses
import functools
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from etils import epath

from statebench_jax.config import Settings
from statebench_jax.config.run_folder import RunFolder
from statebench_jax.config.schema import MIXER
from statebench_jax.config.selection import choose_rows, task_label
from statebench_jax.config.sweep_folder import MANIFEST, Listed, Trial, read_manifest
from statebench_jax.errors import StateBenchError
from statebench_jax.results import model_folder
from statebench_jax.results.captions import incidental_differences, model_captions
from statebench_jax.results.conditions import DIRECT, PROGRAMS, Condition, Who
from statebench_jax.results.examples import ScoredExample, ScoredItem, ScoredProgram
from statebench_jax.results.folder import PLOT, SUPERSEDED, with_asked
from statebench_jax.results.learning import has_learned
from statebench_jax.results.lines import EXAMPLES, WhoOf, read_examples, read_items
from statebench_jax.results.outcomes import Outcomes
from statebench_jax.results.recipes import read_who, who_of_run, who_of_settings
from statebench_jax.results.sizes import Size, read_size
from statebench_jax.results.summaries import Summary
from statebench_jax.results.tallies import tally
from statebench_jax.storage import paths
from statebench_jax.storage.files import Record
from statebench_jax.storage.metrics import read_metrics

FINISHED = "finished"
_NOT_RESULTS = (
    "checkpoints",
    "attempts",
    "tensorboard",
    "validation",
    "transcripts",
    "logs",
    SUPERSEDED,
)
_DEEPEST = 4


@dataclasses.dataclass(frozen=True, eq=False)
class Entry:
    """A run, or another model's results, or a place where one was expected."""

    folder: epath.Path
    name: str
    state: str
    benchmark: str = PROGRAMS
    settings: Settings | None = None  # of a run
    identity: Record = dataclasses.field(default_factory=dict)  # of someone else's model
    examples: Sequence[ScoredExample] = ()
    metrics: list[Record] = dataclasses.field(default_factory=list)
    summary: Summary | None = None
    who: Who | None = None  # of a run with no examples, it has no weights yet
    in_sweep: bool = False
    size: Size = dataclasses.field(default_factory=Size)
    learned: bool | None = None  # whether it left the plateau, if that is known
    varied: tuple[str, ...] = ()  # the keys that its sweep has as axes
    search: tuple[Trial, ...] = ()  # that chose its learning rate
    has_default_options: bool = False  # whether its plug-ins recorded theirs, and none was set

    @property
    def programs(self) -> list[ScoredProgram]:
        return [example for example in self.examples if isinstance(example, ScoredProgram)]

    @property
    def items(self) -> list[ScoredItem]:
        return [example for example in self.examples if isinstance(example, ScoredItem)]

    @property
    def task(self) -> str:
        if not self.settings:
            return self.benchmark
        task = self.settings.task
        return task_label(task) if task.monoid else f"{task_label(task)}, {task.suite}"

    @property
    def recipe(self) -> Mapping[str, Any]:
        return self.who.recipe if self.who else {}

    @property
    def suite(self) -> str:
        """The first release's name for `benchmark`."""
        return self.benchmark


def labels(entries: Sequence[Entry]) -> dict[Entry, str]:
    """Each one's name, with what tells it from the others. Seeds and copies share a label."""
    conditions = {}
    for entry in entries:
        if entry.items:
            conditions[entry] = entry.items[0].condition
        else:
            conditions[entry] = Condition(
                entry.who or Who(entry.name, ""), benchmark=entry.benchmark
            )
    captions = model_captions(conditions.values())
    return {entry: captions[condition] for entry, condition in conditions.items()}


def collect(folders: Sequence[str | os.PathLike[str]]) -> list[Entry]:
    """A folder may be a run's, a sweep's, another model's, or hold such folders."""
    entries: dict[str, Entry] = {}
    for folder in map(paths.folder_path, folders):
        there = paths.exists(folder)
        within = list(_search(folder, _DEEPEST)) if there and folder.is_dir() else []
        state = "missing: it holds no results" if there else "missing"
        for entry in within or [Entry(folder, folder.name, state)]:
            entries.setdefault(os.fspath(paths.absolute(entry.folder)), entry)
    if not any(entry.settings or entry.identity or entry.examples for entry in entries.values()):
        causes = [f"{entry.folder} is {entry.state}" for entry in entries.values()]
        raise StateBenchError(f"there is nothing to report: {'; '.join(causes)}.")
    traced = _traced_to_runs(_with_default_options(list(entries.values())))
    return _told_apart(_sharing_facts(traced))


def _with_default_options(entries: Sequence[Entry]) -> list[Entry]:
    """Release 0.1 recorded no options of a plug-in. A later run of the same code has them."""
    defaults = {
        entry.recipe["code"]: {key: v for key, v in entry.recipe.items() if key.startswith(MIXER)}
        for entry in entries
        if entry.has_default_options and "code" in entry.recipe
    }
    completed = []
    for entry in entries:
        recipe = {**defaults.get(entry.recipe.get("code"), {}), **entry.recipe}
        if entry.who and recipe != entry.recipe:
            completed.append(_renamed(entry, dataclasses.replace(entry.who, recipe=recipe)))
        else:
            completed.append(entry)
    return completed


def _sharing_facts(entries: Sequence[Entry]) -> list[Entry]:
    """What one folder knows of a set of weights holds for the others that scored them."""
    copies: dict[Who | None, list[Entry]] = {}
    for entry in entries:
        copies.setdefault(entry.who, []).append(entry)

    def informed(entry: Entry, known: Sequence[Entry]) -> Entry:
        verdicts = [other.learned for other in known if other.learned is not None]
        return dataclasses.replace(
            entry,
            learned=any(verdicts) if verdicts else None,
            size=next((other.size for other in known if other.size.parameters), entry.size),
            varied=next((other.varied for other in known if other.varied), ()),
            search=next((other.search for other in known if other.search), ()),
        )

    return [informed(e, copies[e.who]) if e.who and e.examples else e for e in entries]


def _traced_to_runs(entries: Sequence[Entry]) -> list[Entry]:
    """Results that were written away from their run take its name, if it is here too."""
    scored = [(entry, entry.who) for entry in entries if entry.who and entry.examples]
    of_runs = [who for entry, who in scored if entry.settings]
    described = [who for _, who in scored if who.seed is not None]
    owners: dict[str, Who] = {}
    for who in (*of_runs, *described, *(who for _, who in scored)):
        owners.setdefault(who.weights, who)
    known = set(of_runs)
    traced = {
        entry: _renamed(entry, owners[who.weights])
        for entry, who in scored
        if who not in known
        and not entry.identity
        and (who.seed is None or owners[who.weights] in known)
    }
    return [traced.get(entry, entry) for entry in entries]


def _told_apart(entries: Sequence[Entry]) -> list[Entry]:
    """A key such as `mesh.fsdp` joins the recipes where it is all that two runs differ in."""
    runs = [entry.who for entry in entries if entry.who and entry.in_sweep]
    others = dict.fromkeys(entry.who for entry in entries if entry.who and entry.examples)
    keys = incidental_differences([*runs, *(others.keys() - set(runs))])
    return [_renamed(e, e.who.told_apart_by(keys)) if keys and e.who else e for e in entries]


def _renamed(entry: Entry, who: Who) -> Entry:
    @functools.cache
    def renamed(condition: Condition) -> Condition:
        return dataclasses.replace(condition, who=who) if condition.who == entry.who else condition

    examples = [dataclasses.replace(e, condition=renamed(e.condition)) for e in entry.examples]
    return dataclasses.replace(entry, name=who.name, who=who, examples=examples)


def _search(folder: epath.Path, depth: int, is_listed: bool = False) -> Iterator[Entry]:
    """A folder that its sweep lists has its entry already, but may hold other results."""
    children = {path.name: path for path in sorted(folder.iterdir(), key=os.fspath)}
    listed: dict[str, Listed] = {}
    try:
        if MANIFEST in children:
            cells = read_manifest(folder)
            listed = {cell.folder or f"cell {n}": cell for n, cell in enumerate(cells, 1)}
            runs = [_of_sweep(folder / name, cell) for name, cell in listed.items()]
            yield from _namesakes_together(runs)
        elif not is_listed and (entry := _entry_in(folder, children)):
            yield entry
    except StateBenchError as error:
        yield Entry(folder, folder.name, f"damaged: {error}")
    if not depth:
        return
    trials = {trial.folder for cell in listed.values() for trial in cell.search}
    for name, path in children.items():
        if name in _NOT_RESULTS or name.startswith(".") or not path.is_dir():
            continue
        for entry in _search(path, depth - 1, name in listed):
            if entry.examples or not (name in trials or (listed and _is_trial(entry))):
                yield entry


def _namesakes_together(runs: Sequence[Entry]) -> list[Entry]:
    """A model's variants follow one another, though a sweep trains the baselines between them."""
    names = list(dict.fromkeys(run.name for run in runs))
    return sorted(runs, key=lambda run: names.index(run.name))


def _entry_in(folder: epath.Path, names: Collection[str]) -> Entry | None:
    if "config.json" in names and b"format_version" in paths.read(folder / "config.json"):
        return _run(folder)
    if model_folder.MODEL in names:
        return _other_model(folder)
    return _scored_elsewhere(folder) if EXAMPLES in names else None


def _is_trial(entry: Entry) -> bool:
    """Of a learning rate. One that lost has met no test row, and is not unfinished."""
    return paths.exists(entry.folder / "validation")


def _of_sweep(folder: epath.Path, cell: Listed) -> Entry:
    settings = cell.settings
    who = who_of_settings(settings, "", settings.train.steps, {})
    entry = Entry(folder, settings.name, "missing: not started", settings=settings, who=who)
    try:
        if paths.exists(folder / "config.json"):
            entry = _run(folder)
    except StateBenchError as error:
        entry = dataclasses.replace(entry, state=f"damaged: {error}")
    state = f"failed: {cell.failure}" if cell.failure and entry.state != FINISHED else entry.state
    entry = _renamed(entry, dataclasses.replace(entry.who or who, derived=_derived_keys(cell)))
    return dataclasses.replace(
        entry, state=state, in_sweep=True, varied=cell.varied, search=cell.search
    )


def _derived_keys(cell: Listed) -> tuple[str, ...]:
    """A sweep matches parameters by the feed-forward's width, and may search for the rate."""
    matched = () if "model.mlp_width" in cell.varied else ("model.mlp_width",)
    return (*matched, "train.learning_rate") if cell.search else matched


def _run(folder: epath.Path) -> Entry:
    record, metrics = RunFolder(folder).read(), read_metrics(folder)
    settings, steps = record.settings, record.settings.train.steps
    examples = _read_scores(folder, functools.partial(who_of_run, record))
    who = examples[0].condition.who if examples else who_of_run(record, "", steps)
    if examples and settings.eval.lengths and not paths.exists(folder / PLOT):
        examples = with_asked(examples, *choose_rows(settings, {}))
    step = max(metrics[-1]["step"] if metrics else 0, who.step if examples else 0)
    if step < steps:
        state = f"unfinished: at step {step:,} of {steps:,}"
    elif not examples or who.step != steps:
        state = "unscored: trained, but not evaluated"
    else:
        state = _scoring_state(folder, examples)
    entry = Entry(folder, settings.name, state, PROGRAMS, settings, {}, examples, metrics, who=who)
    is_own = who == who_of_run(record, who.weights, who.step)
    options = [plugin.get("options") for plugin in record.plugins.values()]
    entry = dataclasses.replace(entry, has_default_options=is_own and all(x == {} for x in options))
    return _with_facts(entry, metrics if is_own else [])


def _with_facts(entry: Entry, metrics: Sequence[Record]) -> Entry:
    """With its size, and whether it learned. `metrics` is the log of the run that was scored."""
    if not entry.who:
        return entry
    size = read_size(entry.folder, entry.who.weights).with_tokens(metrics, entry.who.step)
    return dataclasses.replace(entry, size=size, learned=has_learned(entry.programs, metrics))


def _read_scores(folder: epath.Path, otherwise: WhoOf) -> list[ScoredProgram]:
    """`evaluate --out` says whose scores it wrote, which may be into another run's folder."""
    described = read_who(folder)

    @functools.cache
    def who_of(weights: str, step: int) -> Who:
        return described if described and described.weights == weights else otherwise(weights, step)

    return read_examples(folder, who_of)


def _scored_elsewhere(folder: epath.Path) -> Entry:
    examples = _read_scores(folder, functools.partial(Who.unknown, name=folder.name))
    who = examples[0].condition.who if examples else None
    state = _scoring_state(folder, examples)
    name = who.name if who else folder.name
    return _with_facts(Entry(folder, name, state, examples=examples, who=who), [])


def _other_model(folder: epath.Path) -> Entry:
    subject, summary = model_folder.read_subject(folder), None
    who, benchmark = subject.who, subject.benchmark
    examples: Sequence[ScoredExample] = []
    if benchmark == PROGRAMS:
        examples = read_examples(
            folder, lambda weights, _: dataclasses.replace(who, weights=weights)
        )
    elif paths.exists(folder / model_folder.SUMMARY):
        summary = model_folder.read_summary(folder)
        strategy = subject.identity.get("strategy", DIRECT)
        # Captions add the strategy themselves.
        who = dataclasses.replace(who, name=who.name.removesuffix(f", {strategy}"))
        examples = read_items(folder, who, benchmark, strategy)
    state = _scoring_state(folder, examples)
    return Entry(
        folder, who.name, state, benchmark, None, subject.identity, examples, [], summary, who
    )


def _scoring_state(folder: epath.Path, examples: Sequence[ScoredExample]) -> str:
    if not examples:
        return "unfinished"
    if failed := Outcomes.of(example.outcome for example in examples).failed:
        return f"incomplete: {failed:,} of {len(examples):,} examples failed"
    tallies = tally(example for example in examples if isinstance(example, ScoredProgram))
    if cut_short := next((counted for counted in tallies if counted.missing), None):
        share = f"{cut_short.asked - cut_short.missing:,} of {cut_short.asked:,} examples"
        return f"partly scored: {share} at {cut_short.assignments:,} assignments"
    return FINISHED if paths.exists(folder / PLOT) else "partly scored"
