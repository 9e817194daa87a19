import pytest

import statebench_jax as sb
from statebench_jax.config import SIZES, shipped_configs
from statebench_jax.runs.configuring import settings_of
from statebench_jax.runs.folder import RunFolder, RunRecord
from tests.storage.released_runs import command, unpack


@pytest.mark.parametrize("name", shipped_configs())
def test_a_shipped_config_keeps_its_name_until_its_layers_are_replaced(name):
    mark = "+consistency" if name == "reflections" else ""
    for size in SIZES[: 1 if name in ("exact", "reflections", "registers") else None]:
        config = sb.get_config(f"{name}:{size}")
        config.model.layers = tuple(config.model.layers) * 2
        assert settings_of(config)[0].name == name + mark
    config.model.layers = ["sliding_attention", "local", "local"]
    config.mixer = type(config.mixer)()
    assert settings_of(config)[0].name == "sliding_attention+local" + mark


def test_a_users_config_is_renamed_by_a_flag_that_replaces_its_layers(tmp_path):
    file = tmp_path / "wide.py"
    file.write_text(
        "import statebench_jax as sb\n"
        "def get_config():\n"
        "    return sb.get_config('gdn', {'name': 'wide'})\n"
    )
    assert sb.get_config(file, {"model.layers": "gdn"}).name == "wide"
    assert sb.get_config(file, {"model.layers": "mine.py:Mine,gdn"}).name == "Mine+gdn"
    assert sb.get_config(file, {"model.layers": "local", "name": "given"}).name == "given"


def test_a_users_mixer_names_a_new_folder_and_a_stored_run(tmp_path, monkeypatch):
    stored = unpack("0.2", "gdn", tmp_path)
    monkeypatch.chdir(tmp_path)

    def folder(changes):
        return RunFolder.default(RunRecord.of(*settings_of(command("0.2", "gdn", changes))))

    assert folder({"seed": 1}).path.name.startswith("Mine-aperiodic-")
    assert folder({}).path.name == stored.name
    assert folder({}).read().settings.name == "Mine"
