"""Finding the mixers that a config or a stored run names, and building the model from them."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax

from statebench_jax.config.schema import ATTENTION_LAYERS, MAX_LAYERS, MIXER, Model, Settings
from statebench_jax.config.validation import coerce, replace
from statebench_jax.errors import StateBenchError, unknown
from statebench_jax.mixers.attention import Attention, SlidingAttention
from statebench_jax.mixers.column_pd_ssm import ColumnPDSSM, GatedPDSSM
from statebench_jax.mixers.deltaproduct import DeltaProduct
from statebench_jax.mixers.gdn import GatedDeltaNet
from statebench_jax.mixers.kda import KDA, ChannelRateKDA
from statebench_jax.mixers.local import Local
from statebench_jax.mixers.lstm import LSTM, CoupledLSTM
from statebench_jax.mixers.mamba2 import Mamba2
from statebench_jax.mixers.mamba3 import Mamba3
from statebench_jax.mixers.pd_ssm import PDSSM
from statebench_jax.mixers.reflections import Reflections
from statebench_jax.mixers.registers import Registers
from statebench_jax.mixers.rwkv7 import RWKV7
from statebench_jax.models import options, trust, user_mixers
from statebench_jax.models.mixer import Mixer
from statebench_jax.models.platforms import for_platform
from statebench_jax.models.stack import Stack
from statebench_jax.storage.mixer_records import MixerRecord
from statebench_jax.storage.paths import Folder

SHIPPED: dict[str, type[Mixer]] = {
    "gdn": GatedDeltaNet,
    "attention": Attention,
    "sliding_attention": SlidingAttention,
    "local": Local,
    "deltaproduct": DeltaProduct,
    "kda": KDA,
    "channel_rate_kda": ChannelRateKDA,
    "rwkv7": RWKV7,
    "mamba2": Mamba2,
    "mamba3": Mamba3,
    "pd_ssm": PDSSM,
    "column_pd_ssm": ColumnPDSSM,
    "gated_pd_ssm": GatedPDSSM,
    "lstm": LSTM,
    "coupled_lstm": CoupledLSTM,
    "registers": Registers,
    "reflections": Reflections,
}


class Plugin(NamedTuple):
    """A mixer that its name alone does not describe: it has options, or is the user's own."""

    name: str
    mixer: type[Mixer]
    code: MixerRecord = MixerRecord()
    options: Mapping[str, Any] = {}  # those that are not at their defaults

    @property
    def is_shipped(self) -> bool:
        return self.code.source is None

    @property
    def configured(self) -> type[Mixer]:
        """The class that the layers are made of, which has the options."""
        return options.with_options(self.mixer, self.options)

    def record(self) -> MixerRecord:
        defaults = options.defaults_of(self.mixer)
        return dataclasses.replace(self.code, defaults=defaults, options=dict(self.options))

    def identity(self) -> str:
        """Equal for two plug-ins that make the same layers."""
        return json.dumps([self.name, dataclasses.asdict(self.record())], sort_keys=True)


def resolve_settings(config: Mapping[str, Any]) -> tuple[Settings, dict[str, Plugin]]:
    """The checked settings and the plug-ins of a user's config, which is given by dotted key.

    This runs the files that `model.layers` names, so a stored config must not come here.
    """
    names, plugins = resolve_layers(config.get("model.layers", Model().layers))
    given = {key: coerce(key, value) for key, value in config.items() if key.startswith(MIXER)}
    others = {key: value for key, value in config.items() if key not in given}
    settings = replace(Settings(), others | {"model.layers": names})

    mixers = classes_of(plugins)
    changed = options.changed_options(mixers, given, settings.task)
    values = {
        options.key_for(mixers, name, option): value
        for name, mixer in mixers.items()
        for option, value in sorted((options.defaults_of(mixer) | changed[name]).items())
    }
    plugins = {name: plugin._replace(options=changed[name]) for name, plugin in plugins.items()}
    return replace(settings, values), plugins


def resolve_layers(layers: Any) -> tuple[tuple[str, ...], dict[str, Plugin]]:
    """The name of each layer's mixer, and the plug-ins among them.

    An entry is a shipped mixer's name, `FILE.py:NAME`, `MODULE:NAME`, or a `Mixer` class.
    """
    if not isinstance(layers, list | tuple):
        layers = [layers] if isinstance(layers, type) else coerce("model.layers", layers)
    if len(layers) > MAX_LAYERS:
        raise StateBenchError(
            f"model.layers has {len(layers):,} entries, but may have at most {MAX_LAYERS}."
        )
    for entry in layers:
        if not isinstance(entry, str | type):
            raise StateBenchError(
                f"model.layers holds a {type(entry).__name__} object. Give a name or a class."
            )
    found = {entry: _find(entry) for entry in dict.fromkeys(layers)}
    # Other code knows these layers by their names, so a user's mixer cannot take one.
    by_name = {name: Plugin(name, SHIPPED[name]) for name in ("gdn", *ATTENTION_LAYERS)}
    for plugin in found.values():
        known = by_name.setdefault(plugin.name, plugin)
        if known.code.source_differences(plugin.name, plugin.code):
            raise StateBenchError(f"two mixers are named '{plugin.name}'. Rename one.")
    plugins = {p.name: p for p in found.values() if not p.is_shipped or options.options_of(p.mixer)}
    return tuple(found[entry].name for entry in layers), plugins


def _find(entry: str | type) -> Plugin:
    for name, mixer in SHIPPED.items():
        if entry in (name, mixer):
            return Plugin(name, mixer)
    if isinstance(entry, type):
        return Plugin(*user_mixers.from_class(entry))
    if not entry.rpartition(":")[0]:
        raise StateBenchError(
            f"{unknown('mixer', entry, SHIPPED)} The shipped ones are {', '.join(SHIPPED)}. "
            "Name your own as FILE.py:CLASS."
        )
    return Plugin(*user_mixers.from_reference(entry))


def restore_plugins(
    records: Mapping[str, MixerRecord], run: Folder, trust_code: bool = False
) -> dict[str, Plugin]:
    """The plug-ins of the stored run in the folder `run`, with the options that it trained with."""
    plugins = {}
    for name, record in records.items():
        if record.file:
            folder = trust.trusted_folder(name, record, run, trust_code)
            plugin = Plugin(*user_mixers.from_stored_file(name, record, folder))
        elif record.source is not None:
            plugin = Plugin(*user_mixers.from_live_class(name, record))
        elif name in SHIPPED:
            plugin = Plugin(name, SHIPPED[name])
        else:
            raise unknown("mixer", name, SHIPPED)
        given = {MIXER + key: value for key, value in {**record.defaults, **record.options}.items()}
        changed = options.changed_options({name: plugin.mixer}, given)
        plugins[name] = plugin._replace(options=changed[name])
    return plugins


def remember_trained(records: Mapping[str, MixerRecord]) -> None:
    """From now on, runs that hold the source of these plug-ins open with no flag for this user."""
    for record in records.values():
        if record.file:
            trust.remember(record)


def classes_of(plugins: Mapping[str, Plugin]) -> dict[str, type[Mixer]]:
    return {name: plugin.mixer for name, plugin in plugins.items()}


def build_model(
    config: Model, plugins: Mapping[str, Plugin] | None = None, platform: str | None = None
) -> Stack:
    """The model for `cpu`, `gpu` or `tpu`; by default, for the devices here."""
    mixers = SHIPPED | {name: plugin.configured for name, plugin in (plugins or {}).items()}
    for name in config.layers:
        if name not in mixers:
            raise unknown("mixer", name, mixers)
    config = for_platform(config, platform)
    # An accelerator's default would round the factors of a float32 product to TF32 or bfloat16.
    on_cpu = (platform or jax.default_backend()) == "cpu"
    if config.dtype == "float32" and config.precision == "default" and not on_cpu:
        config = dataclasses.replace(config, precision="highest")
    return Stack(config, tuple(mixers[name] for name in config.layers))


def has_a_method_to_choose(config: Model, plugins: Mapping[str, Plugin]) -> bool:
    """On a CPU the method also says whether any layer uses our kernels."""
    matters = jax.default_backend() == "cpu" or uses_delta_rule(config, plugins)
    return matters and config.delta_method == "auto"


def uses_delta_rule(config: Model, plugins: Mapping[str, Plugin]) -> bool:
    """Whether a layer is one of our delta layers, or has source that names `delta_method`."""
    mixers = SHIPPED | classes_of(plugins)
    sources = [text for plugin in plugins.values() for text in plugin.code.texts().values()]
    return any("delta_method" in text for text in sources) or any(
        issubclass(mixers.get(name, Mixer), GatedDeltaNet | DeltaProduct | Reflections)
        for name in config.layers
    )
