"""POMDPX files, which are two-slice networks already and so stay factored."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from xml.etree.ElementTree import Element

import numpy as np

from ddn.arrays import Floats
from ddn.errors import DDNError, ModelError, TooLargeError, listed, located, unknown
from ddn.files import PathLike
from ddn.formats.foreign.cassandra_tables import EVERY, Writes
from ddn.formats.foreign.tokens import MOST_VALUES, discount, network_name, number_block, value_count
from ddn.formats.foreign.xml_tree import only_child, parse_xml
from ddn.model.naming import unused
from ddn.model.table import MOST_CELLS, Table
from ddn.model.variables import STEP, Variable, next_name
from ddn.network.draft import Draft
from ddn.network.plain import as_flag
from ddn.network.rounding import normalised
from ddn.network.scope import checked_shape

MOST_WRITTEN_CELLS = 4 * MOST_CELLS  # entries overwrite each other, so the time is not bounded by the tables' sizes

_ACTION, _BEFORE, _AFTER, _READING, _REWARD = "ActionVar", "vnamePrev", "vnameCurr", "ObsVar", "RewardVar"
_VALUE_PREFIXES = {"StateVar": "s", _READING: "o", _ACTION: "a"}
_INITIAL, _REWARDS = "InitialStateBelief", "RewardFunction"
# For each section, the role of its Var and the roles that its parents may have.
_SECTIONS = {
    _INITIAL: (_BEFORE, (_BEFORE,)),
    "StateTransitionFunction": (_AFTER, (_ACTION, _BEFORE, _AFTER)),
    "ObsFunction": (_READING, (_ACTION, _AFTER)),
    _REWARDS: (_REWARD, (_ACTION, _BEFORE, _AFTER, _READING)),
}
# Its position on each axis, the axes that it steps through, and its numbers.
_Entry = tuple[list[int], list[int], Table]


@dataclass(frozen=True)
class _Declared(Variable):
    """`name` is the network's name for the variable, and `spelling` the file's."""

    spelling: str
    role: str


def read_pomdpx(path: PathLike) -> Draft:
    """A checked network with one node for each of the file's variables."""
    reader = _Reader(*parse_xml(path))
    try:
        network = reader.network(network_name(path))
    except DDNError:
        with located(f"{path}, {reader.place()}"):
            raise
    with located(str(path)):
        network.compile()
    return network


class _Reader:
    def __init__(self, root: Element, lines: dict[Element, int]) -> None:
        self.root = root
        self.lines = lines
        self.element, self.subject = root, ""  # what is being read, for messages
        self.declared: dict[str, _Declared] = {}
        self.declarations: dict[str, Element] = {}
        self.tables: dict[str, Table] = {}
        self.utilities: dict[str, Table] = {}
        self.written_cells = self.value_total = 0

    def place(self) -> str:
        return f"line {self.lines[self.element]}" + (f", {self.subject}" if self.subject else "")

    def network(self, name: str) -> Draft:
        if self.root.tag != "pomdpx":
            raise ModelError(f"the root element must be <pomdpx>, not <{self.root.tag}>")
        self._children(self.root, "Description", "Discount", "Variable", *_SECTIONS)
        description = " ".join(self.root.findtext("Description", "").split())
        self.element = self._only(self.root, "Discount")
        network = Draft(name, discount=discount(self.element.text or ""), description=description)
        self._declare(self._only(self.root, "Variable"))
        for section in _SECTIONS:
            for holder in self.root.findall(section):
                self.subject = ""
                for block in self._children(holder, "Func" if section == _REWARDS else "CondProb"):
                    self._read_block(section, block)
        for variable in self.declared.values():
            self._add(network, variable)
        for utility, table in self.utilities.items():
            network.add_utility(utility, table)
        return network

    def _children(self, parent: Element, *tags: str) -> list[Element]:
        for child in parent:
            if child.tag not in tags:
                self.element = child
                raise ModelError(f"in <{parent.tag}>: {unknown('element', child.tag, tags)}")
        return list(parent)

    def _only(self, parent: Element, tag: str) -> Element:
        self.element = parent
        return only_child(parent, tag)

    def _words(self, parent: Element, tag: str) -> list[str]:
        return (self._only(parent, tag).text or "").split()

    def _declare(self, holder: Element) -> None:
        spellings = {each: self._spellings(each) for each in self._children(holder, *_VALUE_PREFIXES, _REWARD)}
        names = _network_names(list(spellings.values()))
        for (element, spelt), name in zip(spellings.items(), names, strict=True):
            self.element = element
            self.subject = spelt[0]
            values = () if element.tag == _REWARD else self._values(element)
            if element.tag == "StateVar":
                self.declared[spelt[0]] = _Declared(name, values, spelt[0], _BEFORE)
                self.declared[spelt[1]] = _Declared(next_name(name), values, spelt[1], _AFTER)
            else:
                self.declared[spelt[0]] = _Declared(name, values, spelt[0], element.tag)

    def _spellings(self, element: Element) -> list[str]:
        self.element = element
        spellings = []
        for attribute in (_BEFORE, _AFTER) if element.tag == "StateVar" else ("vname",):
            words = element.get(attribute, "").split()
            if len(words) != 1:
                raise ModelError(f"<{element.tag}> needs a `{attribute}` of one word")
            if words[0] in self.declarations:
                raise ModelError(f"the name {words[0]} is declared twice")
            self.declarations[words[0]] = element
            spellings += words
        return spellings

    def _values(self, element: Element) -> Sequence[str]:
        if element.find("NumValues") is None:
            values = self._words(element, "ValueEnum")
        else:
            count = value_count(" ".join(self._words(element, "NumValues")))
            values = [f"{_VALUE_PREFIXES[element.tag]}{position}" for position in range(count)]
        self.value_total += len(values)
        if self.value_total > MOST_VALUES:
            raise TooLargeError(f"the variables have over {MOST_VALUES:,} values in all, which is the limit")
        if not values or len({*values} - {"*", "-"}) < len(values):
            raise ModelError("list at least one value, none twice, and neither * nor -")
        return tuple(values)

    def _resolve(self, spellings: list[str], roles: Sequence[str]) -> list[_Declared]:
        for spelling in spellings:
            if spelling not in self.declared:
                raise ModelError(unknown("variable", spelling, self.declared))
            if self.declared[spelling].role not in roles:
                role = self.declared[spelling].role
                raise ModelError(f"{spelling} is declared as {role}, and only {' or '.join(roles)} may stand here")
        return [self.declared[spelling] for spelling in spellings]

    def _read_block(self, section: str, block: Element) -> None:
        role, parent_roles = _SECTIONS[section]
        self.subject = ""
        spellings = self._words(block, "Var")
        self.subject = listed(spellings)
        children = self._resolve(spellings, [role])
        if not children or (len(children) > 1 and section != _INITIAL):
            raise ModelError(f"<Var> names one variable, or several in <{_INITIAL}>")
        given = self._words(block, "Parent")
        parents = self._resolve([] if given == ["null"] else given, parent_roles)
        if len({each.spelling for each in (*parents, *children)}) < len(parents) + len(children):
            raise ModelError("a variable is named twice in <Var> and <Parent>")
        if section == _REWARDS:
            self.utilities[unused(children[0].name, self.utilities)] = self._filled(block, parents, [])
            return
        for child in children:
            if child.spelling in self.tables:
                raise ModelError(f"{child.spelling} already has a table; remove one")
        table = self._filled(block, parents, children)
        # Several variables' joint table is checked as that of one variable.
        axes = (*table.axes[: len(parents)], ", ".join(each.name for each in children))
        shape = (*table.shape[: len(parents)], math.prod(each.size for each in children))
        printed = (word for numbers in block.iter("ProbTable") for word in (numbers.text or "").split())
        self.element = block
        joint = normalised(Table(axes, shape, table.keys, table.weights), parents, printed)
        if len(children) == 1:
            self.tables[children[0].spelling] = joint
            return
        conditionals = _conditionals(joint.dense.reshape(table.shape), len(children))
        for child, array in zip(children[::-1], conditionals, strict=True):
            self.tables[child.spelling] = Table.from_dense(table.axes[: array.ndim], array)

    def _filled(self, block: Element, parents: list[_Declared], children: list[_Declared]) -> Table:
        """A block's entries, applied in order. A reward has no children."""
        parameter = self._only(block, "Parameter")
        if parameter.get("type", "TBL").strip() != "TBL":
            raise ModelError(f"only TBL parameters are read, not {parameter.get('type')}; write it out as a table")
        variables = [*parents, *children]
        sizes = {each.name: each.size for each in variables}
        checked_shape([*variables[:-1]])
        entries = (self._entry(entry, variables, children) for entry in self._children(parameter, "Entry"))
        if math.prod(sizes.values()) > MOST_CELLS:
            return self._sparse(sizes, entries)
        self._spend(math.prod(sizes.values()))
        array = np.zeros(tuple(sizes.values()))
        for positions, stepped, numbers in entries:
            cells = array[(*(slice(None) if at == EVERY else at for at in positions), ...)]
            self._spend(cells.size)
            spread = [size if k in stepped else 1 for k, size in enumerate(array.shape) if positions[k] == EVERY]
            cells[...] = numbers.dense.reshape(spread) if numbers.axes else numbers.dense
        return Table.from_dense(tuple(sizes), array)

    def _sparse(self, sizes: dict[str, int], entries: Iterable[_Entry]) -> Table:
        writes = Writes(sizes)
        for positions, stepped, numbers in entries:
            if numbers.axes:
                writes.replace(positions, np.unravel_index(numbers.keys, numbers.shape), numbers.weights, stepped)
            else:
                writes.fill(positions, float(numbers.dense))
        table = writes.table()
        self._spend(4 * len(table.keys))
        return table

    def _entry(self, entry: Element, variables: list[_Declared], children: list[_Declared]) -> _Entry:
        tokens = self._words(entry, "Instance")
        if len(tokens) != len(variables):
            names = listed(each.spelling for each in variables) or "no variable"
            raise ModelError(f"<Instance> needs {len(variables)} words ({names}), and has {len(tokens)}")
        positions = list(map(_position, tokens, variables))
        stepped = [k for k, token in enumerate(tokens) if token == "-"]
        words = self._words(entry, "ProbTable" if children else "ValueTable")
        return positions, stepped, _numbers(words, [variables[k] for k in stepped], children)

    def _spend(self, cells: int) -> None:
        self.written_cells += cells
        if self.written_cells > MOST_WRITTEN_CELLS:
            raise TooLargeError(
                f"the tables and their entries cover over {MOST_WRITTEN_CELLS:,} cells; give the tables fewer parents"
            )

    def _add(self, network: Draft, variable: _Declared) -> None:
        self.element = self.declarations[variable.spelling]
        self.subject = variable.spelling
        if variable.role == _ACTION:
            network.add_decision(variable.name, variable.values)
        elif variable.role == _READING:
            network.add_sensor(variable.name, variable.values, reading=self._table(variable.spelling))
        elif variable.role == _BEFORE:
            flag = self.element.get("fullyObs", "false").strip()
            observed = flag == "1" or (flag != "0" and as_flag(flag, "fullyObs"))  # XML Schema's boolean takes digits
            if observed and variable.spelling not in self.tables:
                initial = Table.from_dense((variable.name,), np.full(variable.size, 1 / variable.size))
            else:
                initial = self._table(variable.spelling)
            transition = self._table(self.element.attrib[_AFTER].strip())
            network.add_state(variable.name, variable.values, initial=initial, next=transition, observed=observed)

    def _table(self, spelling: str) -> Table:
        if spelling not in self.tables:
            section = next(tag for tag, (role, _) in _SECTIONS.items() if role == self.declared[spelling].role)
            raise ModelError(f"{spelling} has no table; add a <CondProb> for it under <{section}>")
        return self.tables[spelling]


def _position(token: str, variable: _Declared) -> int:
    if token in ("*", "-"):
        return EVERY
    if token not in variable.positions:
        raise ModelError(f"for {variable.spelling}, {unknown('value', token, variable.values)}")
    return variable.positions[token]


def _numbers(words: list[str], stepped: list[_Declared], children: list[_Declared]) -> Table:
    """An entry's numbers, over the variables at its `-` positions, or over none if one number serves for all."""
    axes = tuple(each.name for each in stepped)
    shape = tuple(each.size for each in stepped)
    keyword = words[0].lower() if children and len(words) == 1 else None
    if keyword == "uniform":
        return Table.from_dense((), np.array(1 / math.prod(each.size for each in children)))
    if keyword == "identity":
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ModelError("`identity` needs two `-` in the <Instance>, for variables of the same size")
        return Table.diagonal(axes[0], axes[1], shape[0])
    return Table.from_dense(axes, number_block(words, shape, is_probability=bool(children)))


def _conditionals(joint: Floats, count: int) -> Iterator[Floats]:
    """Split a table over `count` trailing variables by the chain rule, the last variable first."""
    for _ in range(count - 1):
        totals = joint.sum(axis=-1, keepdims=True)
        yield np.divide(joint, totals, out=np.full(joint.shape, 1 / joint.shape[-1]), where=totals > 0)
        joint = totals[..., 0]
    yield joint


def _network_names(spellings: list[list[str]]) -> list[str]:
    """A name for each declaration: a state's common stem where that is free, and otherwise its first spelling."""
    stems = [_common_stem(*spelt) if len(spelt) == 2 else "" for spelt in spellings]
    taken = {STEP, *(spelt[0] for spelt in spellings)}
    uses = Counter(stems)
    names = [
        stem if stem and uses[stem] == 1 and stem not in taken else spelt[0]
        for stem, spelt in zip(stems, spellings, strict=True)
    ]
    return [unused(name, taken | set(names)) if name == STEP else name for name in names]


def _common_stem(before: str, after: str) -> str:
    """The whole words and numbers that both begin with, so that pos_now and pos_next give pos, not pos_n."""
    pieces = zip(*(re.findall(r"[^\W\d_]+|\d+|.", name) for name in (before, after)), strict=False)
    return "".join(piece for piece, _ in takewhile(lambda pair: pair[0] == pair[1], pieces)).rstrip("_-.")
