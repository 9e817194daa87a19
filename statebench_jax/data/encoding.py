"""From a document's arrays to tokens, by table look-up and without building its text."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from statebench_jax.data.tokenizers import CompactTokenizer, Span, Tokenizer
from statebench_jax.errors import StateBenchError
from statebench_jax.tasks import LEVELS, VALUES, Bundle, Cell, Document, Format, Kind
from statebench_jax.tasks.examples import draw_training_document

# What stands before and after a line. Most tokenizers join a space to the word after it and a
# newline to the punctuation before it, so pieces are cut that way.
_NOTHING, _SPACE, _INSTRUCTION = range(3)
_TRAILS = ("", "\n")


class Encoded(NamedTuple):
    tokens: Int[np.ndarray, " T"]
    is_value: Bool[np.ndarray, " T"]  # the tokens that spell the value of an assertion
    prefix_length: int  # the completion starts here


class Encoder:
    """Gives the tokens of `prefix + "\\n" + completion`.

    Each distinct line is tokenized once. For a tokenizer whose tokens depend on neighbouring
    lines, which is found out on sample programs, the whole text is tokenized instead.
    """

    def __init__(self, tokenizer: Tokenizer, text_format: Format):
        self.tokenizer, self.format = tokenizer, text_format
        self._leads = ("", " ", text_format.instruction + "\n\n")
        self._shape = (
            len(self._leads),
            len(_TRAILS),
            len(Kind),
            len(text_format.registers),
            VALUES,
        )
        self._lengths = np.zeros(np.prod(self._shape), np.int32)
        self._starts = np.zeros_like(self._lengths)
        self._pool = np.zeros(0, np.int32)  # each entry is 2 × token + is_value

        # Where "3" could go on to "37", a value is not settled until its ";" comes.
        self._closed_values = False  # which `_longest_value` reads
        self._closed_values = self._longest_value() > 1
        self.max_value_tokens = self._longest_value()
        self._check_distinguishes()
        self.uses_table = all(map(self._table_is_right, self._samples()))

    @property
    def max_value_share(self) -> float:
        """An upper bound on the share of a training row's tokens that are values."""
        # Assertions never outnumber the statements before them, and each takes 4 compact tokens.
        return 1 / 8 if isinstance(self.tokenizer, CompactTokenizer) else 1 / 2

    def encode(self, document: Document) -> Encoded:
        return self._look_up(document) if self.uses_table else self._tokenize(document)

    def encode_bundle(
        self, bundle: Bundle
    ) -> tuple[Int[np.ndarray, " T"], Bool[np.ndarray, " T"], Int[np.ndarray, " P"]]:
        """Tokens, with the tokenizer's end after each document; the values; and each one's size."""
        if self.uses_table:
            entries, line_ends = self._entries(self._codes(bundle))
            ends = line_ends[bundle.ends - 1]
        else:
            each = list(map(self._tokenize, bundle.documents()))
            entries = np.concatenate([2 * tokens + is_value for tokens, is_value, _ in each])
            ends = np.cumsum([len(encoded.tokens) for encoded in each])
        end = 2 * np.array(self.tokenizer.end)
        entries = np.insert(entries, np.repeat(ends, len(end)), np.tile(end, len(ends)))
        return entries >> 1, (entries & 1).astype(bool), np.diff(ends, prepend=0) + len(end)

    def completion(self, document: Document, answer: Int[np.ndarray, " R"]) -> Encoded:
        """The tokens that `answer` has when it is joined to the document's prefix."""
        tokens, is_value, start = self.encode(document.ending(answer))
        return Encoded(tokens[start:], is_value[start:], 0)

    def value_is_complete(self, tokens: list[int]) -> bool:
        return len(tokens) >= self.max_value_tokens or ";" in self.tokenizer.decode(tokens)

    def read_value(self, tokens: list[int]) -> str:
        """What a model wrote in place of a value. One that it left open is marked with …"""
        text = self.tokenizer.decode(tokens).strip()
        if not self._closed_values:
            return text
        value, closed, _ = text.partition(";")  # one token may hold the ";" and what follows it
        return value.rstrip() if closed else text + "…"

    def _piece(
        self, lead: int, trail: int, kind: int, target: int, argument: int
    ) -> tuple[str, list[Span]]:
        """A line with its surroundings, and the span of its value if it is an assertion."""
        text = self._leads[lead] + self.format.line(kind, target, argument)
        spans = []
        if kind == Kind.ASSERTION:
            # The span takes in the space before the value, which may be part of its first token.
            spans = [(text.rindex(" "), len(text) - (not self._closed_values))]
        return text + _TRAILS[trail], spans

    def _mark(
        self, text: str, spans: list[Span]
    ) -> tuple[Int[np.ndarray, " T"], Int[np.ndarray, " T"]]:
        """Tokens as 2 × id + is_value, and the last character of each."""
        ids, offsets = self.tokenizer.encode(text)
        in_value = np.zeros(len(text), bool)
        for start, stop in spans:
            in_value[start:stop] = True
        first, after = np.array(offsets, np.int64).reshape(-1, 2).T
        # Some tokenizers trim white space from offsets, which leaves a lone space with none.
        last = np.maximum(after - 1, 0)
        is_value = in_value[last] | (in_value[first % len(text)] & (first < after))
        return 2 * np.array(ids, np.int32) + is_value, last

    def _codes(self, bundle: Bundle) -> Int[np.ndarray, " L"]:
        """A number for each line with its surroundings. A document with filler has newlines."""
        sizes, ends = bundle.sizes, bundle.ends
        starts, completions = ends - sizes, ends - bundle.answers
        has_filler = np.logical_or.reduceat(bundle.lines[0] == Kind.FILLER, starts)
        trail = np.repeat(has_filler, sizes).astype(np.int8)
        trail[completions[:, None] + np.arange(bundle.answers)] = 0
        lead = np.where(trail, np.int8(_NOTHING), np.int8(_SPACE))
        lead[starts], trail[completions - 1], lead[completions] = _INSTRUCTION, 1, _NOTHING
        return np.ravel_multi_index((lead, trail, *bundle.lines), self._shape)

    def _piece_of(self, code: int) -> tuple[str, list[Span]]:
        return self._piece(*map(int, np.unravel_index(code, self._shape)))

    def _look_up(self, document: Document) -> Encoded:
        entries, ends = self._entries(self._codes(Bundle.of(document)))
        return Encoded(entries >> 1, (entries & 1).astype(bool), int(ends[-document.answers - 1]))

    def _entries(
        self, codes: Int[np.ndarray, " L"]
    ) -> tuple[Int[np.ndarray, " T"], Int[np.ndarray, " L"]]:
        """The lines' entries in the pool, and where each line ends."""
        for code in set(codes[self._lengths[codes] == 0].tolist()):
            entries, _ = self._mark(*self._piece_of(code))
            self._starts[code] = len(self._pool)
            self._pool = np.append(self._pool, entries)
            self._lengths[code] = len(entries)
        lengths = self._lengths[codes]
        ends = np.cumsum(lengths, dtype=np.int32)
        index = np.repeat(self._starts[codes] - (ends - lengths), lengths)
        index += np.arange(len(index), dtype=np.int32)
        return self._pool[index], ends

    def _tokenize(self, document: Document) -> Encoded:
        texts, spans, ends = [], [], [0]
        for code in self._codes(Bundle.of(document)).tolist():
            text, local = self._piece_of(code)
            texts.append(text)
            spans += [(ends[-1] + start, ends[-1] + stop) for start, stop in local]
            ends.append(ends[-1] + len(text))
        entries, last = self._mark("".join(texts), spans)
        prefix_length = int((last < ends[-document.answers - 1]).sum())
        return Encoded(entries >> 1, (entries & 1).astype(bool), prefix_length)

    def _value_tokens(self, value: int) -> list[int]:
        entries, _ = self._mark(*self._piece(_SPACE, 0, Kind.ASSERTION, 1, value))
        return (entries[entries & 1 == 1] >> 1).tolist()

    def _longest_value(self) -> int:
        return max(len(self._value_tokens(value)) for value in range(VALUES))

    def _check_distinguishes(self) -> None:
        lost = [str(n) for n in range(VALUES) if self.read_value(self._value_tokens(n)) != str(n)]
        spellings = {tuple(self.tokenizer.encode(f" {name}")[0]) for name in self.format.registers}
        if lost or len(spellings) < len(self.format.registers):
            what = f"the value {lost[0]}" if lost else "every register's name"
            raise StateBenchError(
                f"this tokenizer cannot spell {what}, so it cannot pose the task."
            )

    def _samples(self) -> list[Document]:
        rng, variables = np.random.default_rng(0), len(self.format.registers) - 1
        return [
            draw_training_document(
                rng, Cell(level, "published", self.format.name, variables, filler, 64), 0.5
            )
            for level in LEVELS
            for filler in (0.0, 0.5)
        ]

    def _table_is_right(self, document: Document) -> bool:
        ours, whole = self._look_up(document), self._tokenize(document)
        return (
            np.array_equal(ours.tokens, whole.tokens)
            and np.array_equal(ours.is_value, whole.is_value)
            and ours.prefix_length == whole.prefix_length
        )
