"""Two tokenizers behind one interface: the compact one, and any Hugging Face `tokenizer.json`."""

import json
import re
import string
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from etils import epath

from statebench_jax.config.schema import Task, several
from statebench_jax.config.selection import task_formats
from statebench_jax.errors import StateBenchError, describe, missing_extra
from statebench_jax.storage.files import FORMAT_VERSION, check_record
from statebench_jax.storage.text_files import decode
from statebench_jax.tasks import FILLER_KINDS, Format, Kind
from statebench_jax.tasks.formats import DIGITS, NOTES
from statebench_jax.tasks.program import MAX_VARIABLES

Span = tuple[int, int]
UNKNOWN = 0  # of the compact tokenizer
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
    """A token for each name and value, each run of fixed words, and the whole instruction.

    `a <- (a + 5) mod 100;` is `a`, `<-`, `(`, `a`, `+`, `5`, `) mod 100`, `;`. White space is
    dropped, and a run of full stops is one token. A number with no token of its own is spelled
    digit by digit, and any other such word becomes `<pad>`, which training never shows.
    """

    def __init__(self, vocabulary: Sequence[str]):
        self.vocabulary = list(vocabulary)
        self.size = len(self.vocabulary)
        self._ids = {token: index for index, token in enumerate(self.vocabulary)}
        self.end = [self._ids["<end>"]]
        self.phrases = [  # as regular expressions, the longest first
            _phrase_expression(token)
            for token in sorted(self.vocabulary, key=len, reverse=True)
            if not token.isalnum() and token.strip(".")
        ]
        self._pattern = re.compile("|".join([*self.phrases, r"\.{2,}", r"[^\W_]+", r"\S"]))

    @classmethod
    def for_task(cls, task: Task) -> "CompactTokenizer":
        """It has the words of the task's formats and kinds of filler, and no others."""
        fillers = dict.fromkeys(FILLER_KINDS[kind] for kind in ("easy", *several(task.filler_kind)))
        words = ["<pad>", "<end>"]
        for text_format in task_formats(task):
            words.append(text_format.instruction)
            words += _phrases(text_format, list(fillers))
            words.append(text_format.question)
            words += text_format.registers[: MAX_VARIABLES + 1] + text_format.name_pool
            words += string.digits if text_format.random_digits else text_format.values
            if task.growth:
                words += [text_format.stem, *DIGITS]
        if Kind.NOTE in fillers:
            words += [*NOTES, *string.digits]
        return cls(list(dict.fromkeys(filter(None, words))))

    def _words(self, text: str) -> Iterator[tuple[str, Span]]:
        for match in self._pattern.finditer(text):
            word = "..." if match[0].startswith("..") and not match[0].strip(".") else match[0]
            if word in self._ids or not word.isdecimal():
                yield word, match.span()
            else:
                yield from ((digit, (at, at + 1)) for at, digit in enumerate(word, match.start()))

    def encode(self, text: str) -> tuple[list[int], list[Span]]:
        words = list(self._words(text))
        return [self._ids.get(word, UNKNOWN) for word, _ in words], [span for _, span in words]

    def lacks(self, text: str) -> set[str]:
        return {word for word, _ in self._words(text) if word not in self._ids}

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.vocabulary[index] for index in ids if index < self.size)

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, "compact": self.vocabulary})


def _phrase_expression(phrase: str) -> str:
    """A phrase may neither start nor end in the middle of a word."""
    # Looking back from after the first letter lets the engine skip ahead by that letter.
    no_word_before = r"(?<![^\W_].)" if phrase[0].isalnum() else ""
    no_word_after = r"(?![^\W_])" if phrase[-1].isalnum() else ""
    return re.escape(phrase[0]) + no_word_before + re.escape(phrase[1:]) + no_word_after


def _phrases(text_format: Format, fillers: list[Kind]) -> list[str]:
    """The runs of fixed words in a format's patterns. Runs that start alike share that start."""
    phrases: list[str] = []
    mark = text_format.terminator
    for kind in (Kind.LITERAL, Kind.COPY, Kind.ASSERTION, Kind.INCREMENT, *fillers):
        pattern = text_format.patterns[kind]
        for run, field, *_ in string.Formatter().parse(pattern.removesuffix(mark)):
            start = next((known for known in phrases if run.lstrip().startswith(f"{known} ")), "")
            if rest := run.strip().removeprefix(start).strip():
                phrases.append(rest)
            if field == "stops":
                phrases.append("...")
        if pattern.endswith(mark):
            phrases.append(mark)
    return phrases


class HuggingFaceTokenizer:
    def __init__(self, definition: str):
        try:
            import tokenizers
        except ImportError:
            raise missing_extra("a Hugging Face tokenizer", "hub") from None
        if not tokenizers.__version__.startswith("0."):
            raise StateBenchError(
                f"tokenizers {tokenizers.__version__} does not say which characters a token "
                "covers. Run: pip install 'tokenizers<1'"
            )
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


def read_tokenizer(path: Path | epath.Path) -> Tokenizer:
    """A file that `to_json` or Hugging Face's `tokenizers` wrote."""
    try:
        definition = json.loads(decode(path.read_bytes(), str(path)))
        if "compact" in definition:
            return CompactTokenizer(check_record(definition, str(path), ["compact"])["compact"])
        return HuggingFaceTokenizer(json.dumps(definition))
    except StateBenchError:
        raise
    except Exception as error:  # `tokenizers` raises plain Exceptions
        raise StateBenchError(
            f"{path} is not a readable tokenizer.json ({describe(error)})."
        ) from None


def load_tokenizer(name: str, task: Task) -> Tokenizer:
    """`compact`, the path of a `tokenizer.json` or of its folder, or a name on the hub."""
    if name == "compact":
        return CompactTokenizer.for_task(task)
    path = Path(name).expanduser()
    if path.exists():
        return read_tokenizer(path / "tokenizer.json" if path.is_dir() else path)
    if name.endswith(".json") or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        raise StateBenchError(f"the tokenizer is '{name}', but there is no such file.")
    try:
        import huggingface_hub
    except ImportError:
        raise missing_extra("a Hugging Face tokenizer", "hub") from None
    try:
        downloaded = huggingface_hub.hf_hub_download(name, "tokenizer.json")
    except Exception as error:  # the hub's client has no one class for network and name errors
        raise StateBenchError(
            f"the tokenizer is '{name}', which is not 'compact' or a file, and its "
            f"tokenizer.json could not be had from the hub ({describe(error)})."
        ) from None
    return read_tokenizer(Path(downloaded))
