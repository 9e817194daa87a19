"""A model's name, which must not claim a shipped architecture that its layers no longer have."""

from collections.abc import Sequence

_HYBRID, _GDN = ["attention+gdn"], ["gdn"]
_CONSISTENCY = "+consistency"

# The kinds of layer that each shipped config has or had at some size, sorted and joined. Any of
# them may have `local` layers too.
_SHIPPED_LAYERS = {
    "hybrid": _HYBRID,
    "hybrid_positive": _HYBRID,
    "gdn": _GDN,
    "gdn_positive": _GDN,
    "transformer_rope": ["attention"],
    "transformer_nope": ["attention"],
    "exact": _GDN,
    "registers": ["registers", "Registers"],
    "reflections": ["reflections"],
    "deltaproduct": ["deltaproduct", "DeltaProduct"],
    "kda": ["kda", "KDA"],
    "lstm": ["lstm", "coupled_lstm", "LSTM", "CoupledLSTM"],
    "mamba2": ["mamba2", "Mamba2"],
    "mamba3": ["mamba3", "Mamba3"],
    "pd_ssm": ["pd_ssm", "gated_pd_ssm", "PDSSM", "GatedPDSSM"],
    "rwkv7": ["rwkv7", "RWKV7"],
}


def name_of_layers(layers: Sequence[str]) -> str:
    """`Mine, Mine, attention` gives `Mine+attention`."""
    return "+".join(dict.fromkeys(layers))


def model_name(name: str, layers: Sequence[str]) -> str:
    """`name`, unless it is that of a shipped config whose layers were replaced by others."""
    kinds = "+".join(sorted(set(layers) - {"local"}))
    if name not in _SHIPPED_LAYERS or kinds in _SHIPPED_LAYERS[name]:
        return name
    return name_of_layers(layers)


def with_supervision(name: str, consistency: float) -> str:
    """The consistency loss tells a model more than the answers do, so every table says so."""
    return name.removesuffix(_CONSISTENCY) + _CONSISTENCY if consistency else name


def is_shipped(name: str) -> bool:
    return name in _SHIPPED_LAYERS
