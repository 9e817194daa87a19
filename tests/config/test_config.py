import re

import pytest

import statebench_jax as sb
from statebench_jax.config import FIELDS, SIZES, coerce, flatten, shipped_configs, to_settings
from statebench_jax.config.files import mixer_config, with_overrides
from tests.support import ROOT, SIX

RECIPES_OF_THEIR_OWN = ("exact", "reflections", "registers")


def test_muons_rate_follows_the_learning_rate_until_it_is_set():
    config = sb.get_config("hybrid")
    before = to_settings(config).train
    config.train.learning_rate = 3 * before.learning_rate
    assert to_settings(config).train.muon_rate == pytest.approx(3 * before.muon_rate)
    config.train.muon_rate = 0.7
    config.train.learning_rate = 1.0
    assert to_settings(config).train.muon_rate == 0.7
    assert sb.get_config("hybrid").train.muon_rate == before.muon_rate > 0


@pytest.mark.parametrize("size", ["tiny", "small"])
@pytest.mark.parametrize(
    "task", [{}, {"task.level": "soluble"}, {"task.language": "parity"}, {"task.monoid": "S5"}]
)
def test_every_mixer_has_the_same_recipe_and_first_layer(size, task):
    names = sorted(shipped_configs().keys() - RECIPES_OF_THEIR_OWN)
    configs = [sb.get_config(f"{name}:{size}") for name in names]
    configs.append(mixer_config("mine.py:Mine", size))
    settings = [to_settings(with_overrides(config, task)) for config in configs]
    recipes = {(s.task, s.data, s.train, s.model.width, len(s.model.layers)) for s in settings}
    assert len(recipes) == 1
    assert {s.model.layers[0] for s in settings} == {"local"}
    assert settings[0].task.suite == "strict"
    assert settings[0].task.mastery > 0


@pytest.mark.parametrize(
    "change",
    [
        {"task.short_steps": 100},
        {"task.curriculum_steps": 100},
        {"train.periods": 2},
        {"data.loss_on": "all"},
    ],
)
def test_a_setting_that_mastery_cannot_go_with_turns_it_off(change):
    assert to_settings(sb.get_config("hybrid", change)).task.mastery == 0
    with pytest.raises(sb.StateBenchError, match=rf"{min(change)}=.*--config.task.mastery=0"):
        to_settings(sb.get_config("hybrid", change | {"task.mastery": 0.9}))


@pytest.mark.parametrize(
    ("key", "given", "value"),
    [
        ("eval.lengths", "8,64", (8, 64)),
        ("eval.lengths", "(8, 64)", (8, 64)),
        ("eval.lengths", "[8,64,]", (8, 64)),
        ("eval.lengths", "64_000", (64_000,)),
        ("eval.lengths", 8, (8,)),
        ("train.steps", "1e3", 1000),
        ("train.steps", 20.0, 20),
        ("train.learning_rate", 1, 1.0),
        ("model.remat", "False", False),
        ("model.layers", "('gdn','attention')", ("gdn", "attention")),
    ],
)
def test_values_are_read_as_people_type_them(key, given, value):
    assert repr(coerce(key, given)) == repr(value)


def test_a_mistyped_key_cannot_be_assigned():
    with pytest.raises(AttributeError, match="steps"):
        sb.get_config("hybrid").train.stpes = 3


def test_the_paper_size_has_the_published_recipe_and_none_of_the_aids():
    published = {
        "train.batch_size": 64,
        "data.row_length": 8192,
        "train.learning_rate": 1.9e-3,
        "train.warmup_steps": 400,
        "train.periods": 2,
        "train.decay_fraction": 0.1,
        "train.weight_decay": 0.1,
        "data.loss_on": "all",
        "data.isolate_documents": False,
        "task.reveal_rate": 0,
        "task.short_steps": 0,
        "task.mastery": 0,
        "task.suite": "published",
        "train.muon_rate": 0,
        "model.slow_decay": False,
        "model.init_std": 0.02,
        "model.conv_init_std": 0.02,
    }
    for name, steps in zip(SIX, [8059, 8059, 8211, 8211, 7451, 7451], strict=True):
        values = flatten(to_settings(sb.get_config(f"{name}:paper")))
        assert {key: values[key] for key in published} == published
        assert values["train.steps"] == steps
        assert values["model.negative_eigenvalues"] == ("positive" not in name)
        assert values["model.rope_theta"] == (500_000 if "rope" in name else 0)
    layers = sb.get_config("hybrid:paper").model.layers
    assert [index for index, name in enumerate(layers) if name == "attention"] == [4, 9]


def test_every_shipped_config_is_valid_at_every_size():
    assert set(SIX) <= set(shipped_configs())
    for name, path in shipped_configs().items():
        for size in SIZES[:1] if name in RECIPES_OF_THEIR_OWN else SIZES:
            assert to_settings(sb.get_config(f"{path}:{size}")).name == name
    with pytest.raises(sb.StateBenchError, match="one size"):
        sb.get_config("exact:paper")


def test_a_config_saved_on_windows_reads_like_a_clean_one(tmp_path):
    path = tmp_path / "my config.py"
    path.write_text((ROOT / "configs/hybrid.py").read_text(), "utf-8-sig", newline="\r\n")
    assert to_settings(sb.get_config(path)) == to_settings(sb.get_config("hybrid"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "defines no get_config"),
        ("def get_config(:", "SyntaxError"),
        ("def get_config():\n  pass", "returned NoneType"),
        (
            "import statebench_jax as sb\ndef get_config():\n  sb.get_config().train.stpes = 1",
            "line 3: unknown config key 'stpes'. Did you mean 'steps'",
        ),
    ],
)
def test_a_broken_config_file_is_explained(tmp_path, source, message):
    (tmp_path / "broken.py").write_text(source)
    with pytest.raises(sb.StateBenchError, match=message):
        sb.get_config(tmp_path / "broken.py")


def test_the_docs_list_exactly_the_keys():
    rows = re.findall(r"^\| (`[^|]+`) \|", (ROOT / "docs/configs.md").read_text(), re.MULTILINE)
    listed = {key for row in rows for key in re.findall(r"`([\w.]+)`", row)}
    assert listed - set(shipped_configs()) - set(SIZES) == set(FIELDS)


@pytest.mark.parametrize("typed", ["4,096", "(8, 1,024)", "[64,000]", ["4", "096"]])
def test_a_leading_zero_in_a_list_is_refused_as_typed(typed):
    with pytest.raises(sb.StateBenchError, match="leading zero") as error:
        sb.get_config("hybrid", {"eval.lengths": typed})
    assert f"'{typed}'" in str(error.value)


@pytest.mark.parametrize(
    ("typed", "one_number"),
    [
        ("16,384", (16384,)),
        ("2,500", (2500,)),
        ("4,194,304", (4194304,)),
        ("8,256,16,384,512", (8, 256, 16384, 512)),
    ],
)
def test_a_list_that_is_also_a_printed_length_gets_two_readings_that_work(typed, one_number):
    with pytest.raises(sb.StateBenchError, match="can be one number") as error:
        coerce("eval.lengths", typed)
    one, several = re.search(r"write ([\d,]+)\. .* write '(.*)'", str(error.value)).groups()
    assert coerce("eval.lengths", one) == one_number
    assert coerce("eval.lengths", several) == tuple(map(int, typed.split(",")))


@pytest.mark.parametrize("typed", ["8,256", "64,128,256", "8,256,4096", "100,200,300", "8,64000"])
def test_a_plain_list_needs_no_brackets(typed):
    assert coerce("eval.lengths", typed) == tuple(map(int, typed.split(",")))


def test_zero_and_fractions_have_no_leading_zero():
    config = sb.get_config("hybrid", {"eval.filler": "0,0.05,0.5", "seed": "007"})
    assert (config.eval.filler, config.seed) == ((0, 0.05, 0.5), 7)


def test_a_leading_zero_in_a_config_file_is_quoted(tmp_path):
    (tmp_path / "mine.py").write_text("lengths = (4,096)\n")
    with pytest.raises(sb.StateBenchError, match=r"leading zeros.*'lengths = \(4,096\)'"):
        sb.get_config(tmp_path / "mine.py")
