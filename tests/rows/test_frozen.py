import json

import pytest

import statebench_jax as sb
from statebench_jax.commands.main import main
from statebench_jax.tasks import frozen
from statebench_jax.tasks.frozen import FROZEN_SETS
from tests.support import execute, need_module, table_of

# These never change. Other rows need a set with a new name.
LABELS = {"published-v1": "published-v1 9e1caeed83d7", "strict-v1": "strict-v1 77680c19a588"}
PART = {"preset": "published-v1", "level": "aperiodic", "variables": 4, "lengths": 8}


@pytest.mark.parametrize("name", LABELS)
def test_the_digest_is_pinned_and_short_cells_are_drawn_to_match_it(name):
    chosen = FROZEN_SETS[name]
    assert chosen.label == LABELS[name]
    assert set(chosen.digests) == set(map(frozen.cell_key, chosen.rows()))
    fewest = min(chosen.variables)
    chosen.check(
        {
            cell: indices
            for cell, indices in chosen.rows().items()
            if cell.assignments <= 16 or (cell.assignments <= 256 and cell.variables == fewest)
        }
    )


@pytest.mark.slow
@pytest.mark.full
@pytest.mark.parametrize("name", LABELS)
def test_every_cell_is_drawn_to_match_its_digest(name):
    chosen = FROZEN_SETS[name]
    for cell, indices in chosen.rows().items():
        assert chosen.drawn_digest(cell, indices) == chosen.digests[frozen.cell_key(cell)]


def test_other_rows_are_refused_under_the_sets_name(monkeypatch):
    draw = frozen.draw_example
    monkeypatch.setattr(frozen, "draw_example", lambda cell, seed, at: draw(cell, seed + 1, at))
    with pytest.raises(sb.StateBenchError, match="are not those of published-v1"):
        sb.generate(**PART)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"count": 3}, "count"), ({"seed": 1}, "seed"), ({"lengths": 9}, "Choose from: 8, 16")],
)
def test_only_whole_cells_can_be_chosen(change, message):
    with pytest.raises(sb.StateBenchError, match=message):
        sb.generate(**PART | change)


def test_the_hubs_layout_loads_and_results_record_the_set(run_copy, tmp_path):
    datasets = need_module("datasets", "hub")
    folder, label = tmp_path / "rows", LABELS["published-v1"]
    flags = [f"--{key}={value}" for key, value in PART.items()]
    assert not main(["generate", *flags, "--layout=hub", f"--out={folder}"])
    assert label in (folder / "README.md").read_text()
    (config,) = datasets.get_dataset_config_names(str(folder))
    rows = datasets.load_dataset(str(folder), config, split="test", cache_dir=tmp_path / "cache")
    assert list(rows["prefix"]) == [row["prefix"] for row in sb.generate(**PART)]
    for row in rows:
        execute(f"{row['prefix']}\n{row['completion']}")

    drawn, read = sb.evaluate(run_copy, **PART), sb.evaluate(run_copy, rows=folder)
    assert drawn.rows[0]["rows"] == read.rows[0]["rows"] == label
    assert drawn.rows[0]["choice"] == read.rows[0]["choice"]
    assert label in {row["rows"] for row in table_of(drawn.table_path)}


def test_a_part_of_a_cell_does_not_bear_the_name(run_copy, tmp_path):
    path = tmp_path / "most.jsonl"
    path.write_text("\n".join(map(json.dumps, list(sb.generate(**PART))[1:])))
    assert sb.evaluate(run_copy, rows=path).rows[0]["rows"].startswith("most.jsonl ")
