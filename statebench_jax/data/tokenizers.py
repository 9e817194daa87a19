"""Two tokenizers behind one interface: the compact one, and any Hugging Face `tokenizer.json`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from etils import epath

from statebench_jax.errors import StateBenchError, describe
from statebench_jax.storage.files import FORMAT_VERSION, check_record
from statebench_jax.tasks import VALUES, Format

Span = tuple[int, int]
_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[SEP]")


class Tokenizer(Protocol):
    size: int
    end: list[int]  # what stands between packed documents

    def encode(self, text: str) -> tuple[list[int], list[Span]]:
        """Token ids, and the characters that each covers. No token is added or cut."""

    def decode(self, ids: Sequence[int]) -> str: ...

    def to_json(self) -> str:
        """Text that `from_json` turns back into this tokenizer."""


class CompactTokenizer:
    """A token for each register, value and symbol, and one for the whole instruction.

    `a <- (a + 5) mod 100;` is `a`, `<-`, `(`, `a`, `+`, `5`, `) mod 100`, `;`. White space is
    dropped, and any run of full stops is one token.
    """

    def __init__(self, vocabulary: Sequence[str]):
        self.vocabulary = list(vocabulary)
        self.size = len(self.vocabulary)
        self._ids = {token: index for index, token in enumerate(self.vocabulary)}
        self.end = [self._ids["<end>"]]
        longest_first = sorted(self.vocabulary, key=len, reverse=True)
        phrases = [re.escape(token) for token in longest_first if not token.isalnum()]
        self._pattern = re.compile("|".join([r"\.+", *phrases, r"\w+", r"\S"]))

    @classmethod
    def for_format(cls, text_format: Format) -> "CompactTokenizer":
        symbols = ["<-", ";", "?=", "(", "+", ") mod 100", "//", "..."]
        values = [str(value) for value in range(VALUES)]
        return cls(
            ["<pad>", "<end>", text_format.instruction, *symbols, *text_format.registers, *values]
        )

    def encode(self, text: str) -> tuple[list[int], list[Span]]:
        matches = list(self._pattern.finditer(text))
        try:
            ids = [self._ids["..." if match[0][0] == "." else match[0]] for match in matches]
        except KeyError as error:
            raise StateBenchError(f"the compact tokenizer has no token for {error}.") from None
        return ids, [match.span() for match in matches]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.vocabulary[index] for index in ids if index < self.size)

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, "compact": self.vocabulary})


class HuggingFaceTokenizer:
    def __init__(self, definition: str):
        try:
            import tokenizers
        except ImportError:
            raise _missing_extra() from None
        self._definition = definition
        self._tokenizer = tokenizers.Tokenizer.from_str(definition)
        # Some files ask for these, and a cut prompt would lose its initial values.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        vocabulary = self._tokenizer.get_vocab()
        self.size = max(vocabulary.values()) + 1
        ends = [vocabulary[token] for token in _END_TOKENS if token in vocabulary]
        self.end = ends[:1] or self.encode("\n\n")[0]

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (self._definition,)

    def encode(self, text: str) -> tuple[list[int], list[Span]]:
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        return encoding.ids, encoding.offsets

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(list(ids), skip_special_tokens=False)

    def to_json(self) -> str:
        return self._definition


def _missing_extra() -> StateBenchError:
    return StateBenchError(
        "a Hugging Face tokenizer needs the hf extra. In the checkout, run: pip install '.[hf]'"
    )


def read_tokenizer(path: Path | epath.Path) -> Tokenizer:
    """A file that `to_json` or Hugging Face's `tokenizers` wrote."""
    try:
        definition = json.loads(path.read_bytes())  # from bytes, it detects UTF-16 and marks
        if "compact" in definition:
            return CompactTokenizer(check_record(definition, str(path), ["compact"])["compact"])
        return HuggingFaceTokenizer(json.dumps(definition))
    except StateBenchError:
        raise
    except Exception as error:  # `tokenizers` raises plain Exceptions
        raise StateBenchError(
            f"{path} is not a readable tokenizer.json ({describe(error)})."
        ) from None


def load_tokenizer(name: str, text_format: Format) -> Tokenizer:
    """`compact`, the path of a `tokenizer.json` or of its folder, or a name on the hub."""
    if name == "compact":
        return CompactTokenizer.for_format(text_format)
    path = Path(name).expanduser()
    if path.exists():
        return read_tokenizer(path / "tokenizer.json" if path.is_dir() else path)
    if name.endswith(".json") or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        raise StateBenchError(f"data.tokenizer is '{name}', but there is no such file.")
    try:
        import huggingface_hub
    except ImportError:
        raise _missing_extra() from None
    try:
        downloaded = huggingface_hub.hf_hub_download(name, "tokenizer.json")
    except Exception as error:  # the hub's client has no one class for network and name errors
        raise StateBenchError(
            f"data.tokenizer is '{name}', which is not 'compact' or a file, and its "
            f"tokenizer.json could not be had from the hub ({describe(error)})."
        ) from None
    return read_tokenizer(Path(downloaded))
