"""Cassandra's `.pomdp` and `.mdp` files."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from ddn.arrays import Floats
from ddn.errors import DDNError, ModelError, located, unknown
from ddn.files import PathLike, read_bytes
from ddn.formats.foreign.cassandra_tables import ACTION, EVERY, NEXT_STATE, OBSERVATION, STATE, Writes
from ddn.formats.foreign.tokens import discount, network_name, number, number_block, value_count
from ddn.model.table import Table
from ddn.model.variables import Numbered, Variable
from ddn.network.draft import Draft
from ddn.network.rounding import distribution, normalised

_DECLARATIONS = {"states": STATE, "actions": ACTION, "observations": OBSERVATION}
_HEADER = ("discount", "values", *_DECLARATIONS)
_TABLE_AXES = {
    "T": (ACTION, STATE, NEXT_STATE),
    "O": (ACTION, NEXT_STATE, OBSERVATION),
    "R": (ACTION, STATE, NEXT_STATE, OBSERVATION),
}
# The words that may stand in for numbers, by the statement and its count of fields.
_SHORTHANDS = {
    ("T", 1): ("uniform", "identity"),
    ("T", 2): ("uniform", "reset"),
    ("O", 1): ("uniform",),
    ("O", 2): ("uniform",),
}
_SHORTHAND_WORDS = {word for words in _SHORTHANDS.values() for word in words}
RESERVED = {*_HEADER, *_TABLE_AXES, *_SHORTHAND_WORDS, "reward", "cost", "start", "include", "exclude"}
_SIGNS = {"reward": 1.0, "rewards": 1.0, "cost": -1.0, "costs": -1.0}

_COMMENT = re.compile(r"#[^\r\n]*")
_KEYWORD = re.compile(rf"(?<![\w-])([TOR]|{'|'.join(_HEADER)}|start(?:\s+(?:include|exclude))?)\s*:")
_NAME = re.compile(r"[^\W\d_][\w-]*")
_DETACHED_SIGN = re.compile(r"(?<!\S)([+-])\s+")


def read_cassandra(path: PathLike) -> Draft:
    """A checked network over `state`, `action` and, unless the file is an MDP, `observation`."""
    # Comments come in any encoding.
    text = _COMMENT.sub("", read_bytes(path).decode("utf-8-sig", errors="replace"))
    reader = _Reader(text)
    for offset, keyword, body in _statements(text):
        try:
            reader.read(keyword, body)
        except DDNError:
            line = text.count("\n", 0, offset) + 1
            with located(f"{path}, line {line}" + (f", {keyword}" if keyword else "")):
                raise
    with located(str(path)):
        network = reader.network(network_name(path))
        network.compile()
    return network


def _statements(text: str) -> Iterator[tuple[int, str, str]]:
    """Each keyword's offset, the keyword and all up to the next. What precedes the first has the keyword ""."""
    offset = end = len(text) - len(text.lstrip())
    keyword = ""
    for match in _KEYWORD.finditer(text):
        yield offset, keyword, text[end : match.start()]
        (offset, end) = match.span()
        keyword = " ".join(match[1].split())
    yield offset, keyword, text[end:]


class _Positions(dict[str, int]):
    """Where a name, an index or `*` points among a variable's values."""

    def __init__(self, kind: str, labels: Sequence[str]) -> None:
        super().__init__({} if isinstance(labels, Numbered) else {name: at for at, name in enumerate(labels)})
        self["*"] = EVERY
        self.kind = kind
        self.labels = labels

    def __missing__(self, word: str) -> int:
        if not word.isdecimal():
            raise ModelError(unknown(self.kind, word, self.labels))
        if float(word) >= len(self.labels):
            raise ModelError(f"there is no {self.kind} {word[:40]}; they are numbered 0 to {len(self.labels) - 1}")
        self[word] = int(float(word))
        return self[word]


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.discount = self.sign = 1.0
        self.stated: set[str] = set()
        self.variables: dict[str, _Positions] = {}
        self.start: Floats | None = None
        self.tables: dict[str, Writes] = {}

    def read(self, keyword: str, body: str) -> None:
        if keyword in _TABLE_AXES:
            self._write(keyword, body)
        elif keyword:
            self._declare(keyword, body)
        elif body:
            raise ModelError(f"expected a statement such as `discount:` or `states:`, not {body.split()[0][:40]!r}")

    def network(self, name: str) -> Draft:
        if not self.tables:
            raise ModelError("there is no `T:` statement; a file needs `states:`, `actions:` and then transitions")
        transition = self._probabilities("T")
        reading = self._probabilities("O") if "O" in self.tables else None
        with located("R"):
            reward = self.tables["R"].reward_table(transition, reading)
        network = Draft(name, discount=self.discount)
        network.add_decision(ACTION, self.variables[ACTION].labels)
        labels = self.variables[STATE].labels
        network.add_state(STATE, labels, initial=self._initial, next=transition, observed=reading is None)
        if reading is not None:
            network.add_sensor(OBSERVATION, self.variables[OBSERVATION].labels, reading=reading)
        network.add_utility("reward", Table(reward.axes, reward.shape, reward.keys, self.sign * reward.weights))
        return network

    def _probabilities(self, keyword: str) -> Table:
        with located(keyword):
            table = self.tables[keyword].table()
            parents = [Variable(axis, self.variables[axis].labels) for axis in table.parents]
            printed = (word for _, each, body in _statements(self.text) if each == keyword for word in _numbers(body))
            return normalised(table, parents, printed)

    def _declare(self, keyword: str, body: str) -> None:
        entry = keyword.split()[0]
        if entry in self.stated:
            raise ModelError("it is given twice; remove one")
        if self.tables:
            raise ModelError("move it above the first `T:`, `O:` or `R:`")
        self.stated.add(entry)
        words = body.split()
        if not words:
            raise ModelError("nothing follows it")
        if entry == "discount":
            self.discount = discount(body)
        elif entry == "values":
            if body.strip() not in _SIGNS:
                raise ModelError(f"expected `reward` or `cost`, not {body.strip()[:40]!r}")
            self.sign = _SIGNS[body.strip()]
        elif entry == "start":
            self._require("states")
            self.start = self._start(keyword, words)
        else:
            self.variables[_DECLARATIONS[entry]] = _Positions(_DECLARATIONS[entry], _labels(words))

    def _require(self, *entries: str) -> None:
        for entry in entries:
            if entry not in self.stated:
                raise ModelError(f"`{entry}:` must come before it")

    def _start(self, keyword: str, words: list[str]) -> Floats | None:
        states = self.variables[STATE]
        size = len(states.labels)
        if keyword == "start":
            if words == ["uniform"]:
                return None
            # With one state, `start: 1` is its probability and `start: 0` its index.
            is_index = len(words) == 1 and words[0].isdecimal() and (size > 1 or words == ["0"])
            if not is_index and not _NAME.fullmatch(words[0]):
                chances = number_block(words, (size,), is_probability=True)
                return np.array(distribution(chances.tolist(), "start", words))
        positions = [states[word] for word in words]
        possible = np.full(size, EVERY in positions)
        possible[positions] = True
        possible = ~possible if keyword == "start exclude" else possible
        if not possible.any():
            raise ModelError("no state is left to start in")
        return np.asarray(possible / possible.sum())

    @cached_property
    def _initial(self) -> Table:
        size = len(self.variables[STATE].labels)
        return Table.from_dense((STATE,), np.full(size, 1 / size) if self.start is None else self.start)

    def _begin_tables(self) -> None:
        self._require("states", "actions")
        self.variables[NEXT_STATE] = self.variables[STATE]
        for keyword, axes in _TABLE_AXES.items():
            if keyword != "O" or OBSERVATION in self.variables:
                sizes = {axis: len(self.variables[axis].labels) for axis in axes if axis in self.variables}
                self.tables[keyword] = Writes(sizes)

    def _write(self, keyword: str, body: str) -> None:
        if not self.tables:
            self._begin_tables()
        if keyword == "O":
            self._require("observations")
        table = self.tables[keyword]
        is_probability = keyword != "R"
        fields, words = _fields_and_words(body, is_probability)
        if keyword == "R" and OBSERVATION not in self.variables and fields[3:] == ["*"]:
            fields.pop()
        left_out = len(table.axes) - len(fields)
        if not 0 <= left_out <= 2:
            fewest = len(table.axes) - 2
            most = len(table.axes)
            raise ModelError(f"expected {fewest} to {most} of the fields `{' : '.join(table.axes)}`, not {len(fields)}")
        leading = [self.variables[axis][field] for axis, field in zip(table.axes, fields, strict=False)]
        if len(words) == 1 and words[0] in _SHORTHAND_WORDS:
            self._write_shorthand(keyword, leading, words[0])
        elif len(words) == 1 and not left_out:
            table.fill(leading, number(words[0], is_probability))
        else:
            _write_block(table, leading, number_block(words, table.shape[len(fields) :], is_probability))

    def _write_shorthand(self, keyword: str, leading: list[int], word: str) -> None:
        if word not in _SHORTHANDS.get((keyword, len(leading)), ()):
            raise ModelError(f"`{word}` cannot be used here; write the numbers out")
        table = self.tables[keyword]
        size = table.shape[-1]
        if word == "uniform":
            table.fill(leading, 1 / size)
        elif word == "identity":
            table.replace(leading, [np.arange(size)] * 2, np.ones(size))
        else:
            table.replace(leading, [self._initial.keys], self._initial.weights)


def _labels(words: list[str]) -> Sequence[str]:
    if len(words) == 1 and not _NAME.fullmatch(words[0]):
        return Numbered(value_count(words[0]))
    for word, count in Counter(words).items():
        if not _NAME.fullmatch(word):
            raise ModelError(f"a name is a letter, then letters, digits, - or _, and {word[:40]!r} is not")
        if word in RESERVED:
            raise ModelError(f"{word!r} is a word of the format, so it cannot be a name; choose another")
        if count > 1:
            raise ModelError(f"{word!r} is listed twice")
    return tuple(words)


def _fields_and_words(body: str, is_probability: bool) -> tuple[list[str], list[str]]:
    """Split `a : s 0.5 0.5` into the fields a, s and the words after them."""
    *fields, rest = body.replace("*", "* ").split(":")
    words = (rest if is_probability else _DETACHED_SIGN.sub(r"\1", rest)).split() or [""]
    fields = [*map(str.strip, fields), words.pop(0)]
    return fields, words


def _numbers(body: str) -> list[str]:
    return _fields_and_words(body, is_probability=True)[1]


def _write_block(table: Writes, leading: list[int], block: Floats) -> None:
    nonzero = np.nonzero(block)
    table.replace(leading, nonzero, block[nonzero])
