"""POMDPX files, which are two-slice networks already and so stay factored."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from ddn.arrays import Floats
from ddn.errors import DDNError, ModelError, TooLargeError, listed, located, unknown
from ddn.files import PathLike, read_bytes
from ddn.formats.foreign import MOST_VALUES, discount, network_name, number_block, value_count
from ddn.model.table import MOST_CELLS, Table
from ddn.model.variables import STEP, Variable, next_name
from ddn.network.network import DynamicDecisionNetwork
from ddn.network.plain import as_flag
from ddn.network.scope import checked_shape

MOST_WRITTEN_CELLS = 4 * MOST_CELLS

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


@dataclass(frozen=True)
class _Declared(Variable):
    """`name` is the network's name for the variable, and `spelling` the file's."""

    spelling: str
    role: str


def read_pomdpx(path: PathLike) -> DynamicDecisionNetwork:
    """A checked network with one node for each of the file's variables."""
    reader = _Reader(*_parse(path))
    try:
        network = reader.network(network_name(path))
    except DDNError:
        with located(f"{path}, {reader.place()}"):
            raise
    with located(str(path)):
        network.compile()
    return network


def _parse(path: PathLike) -> tuple[Element, dict[Element, int]]:
    """The root, and the line on which each element begins."""
    lines: dict[Element, int] = {}

    def element(tag: str, attributes: dict[str, str]) -> Element:
        made = Element(tag.rpartition("}")[2], attributes)
        lines[made] = parser.parser.CurrentLineNumber
        return made

    content = read_bytes(path)
    parser = DefusedXMLParser(target=TreeBuilder(element_factory=element))
    try:
        parser.feed(content)
        return parser.close(), lines
    except DefusedXmlException:
        raise ModelError(f"{path}: XML entities are not read; write their text out") from None
    except (ParseError, LookupError, ValueError) as error:  # the last two are for unusable encodings
        raise ModelError(f"{path}: this is not valid XML: {error}") from None


class _Reader:
    def __init__(self, root: Element, lines: dict[Element, int]) -> None:
        self.root, self.lines = root, lines
        self.element, self.subject = root, ""  # what is being read, for messages
        self.declared: dict[str, _Declared] = {}
        self.declarations: dict[str, Element] = {}
        self.tables: dict[str, Table] = {}
        self.utilities: dict[str, Table] = {}
        self.written_cells = self.value_total = 0

    def place(self) -> str:
        return f"line {self.lines[self.element]}" + (f", {self.subject}" if self.subject else "")

    def network(self, name: str) -> DynamicDecisionNetwork:
        if self.root.tag != "pomdpx":
            raise ModelError(f"the root element must be <pomdpx>, not <{self.root.tag}>")
        self._children(self.root, "Description", "Discount", "Variable", *_SECTIONS)
        description = " ".join(self.root.findtext("Description", "").split())
        self.element = self._only(self.root, "Discount")
        network = DynamicDecisionNetwork(name, discount=discount(self.element.text or ""), description=description)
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
        found = parent.findall(tag)
        if len(found) != 1:
            raise ModelError(f"<{parent.tag}> needs one <{tag}>, and has {len(found)}")
        return found[0]

    def _words(self, parent: Element, tag: str) -> list[str]:
        return (self._only(parent, tag).text or "").split()

    def _declare(self, holder: Element) -> None:
        spellings = {each: self._spellings(each) for each in self._children(holder, *_VALUE_PREFIXES, _REWARD)}
        names = _network_names(list(spellings.values()))
        for (element, spelt), name in zip(spellings.items(), names, strict=True):
            self.element, self.subject = element, spelt[0]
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
            array = self._array(block, parents, [])
            name = _unused(children[0].name, set(self.utilities))
            self.utilities[name] = Table.from_dense(tuple(each.name for each in parents), array)
            return
        for child in children:
            if child.spelling in self.tables:
                raise ModelError(f"{child.spelling} already has a table; remove one")
        axes = tuple(each.name for each in (*parents, *children))
        conditionals = _conditionals(self._array(block, parents, children), len(children))
        for child, array in zip(children[::-1], conditionals, strict=True):
            self.tables[child.spelling] = Table.from_dense(axes[: array.ndim], array)

    def _array(self, block: Element, parents: list[_Declared], children: list[_Declared]) -> Floats:
        """A block's entries, applied in order. A reward has no children."""
        parameter = self._only(block, "Parameter")
        if parameter.get("type", "TBL").strip() != "TBL":
            raise ModelError(f"only TBL parameters are read, not {parameter.get('type')}; write it out as a table")
        variables = [*parents, *children]
        array = np.zeros(checked_shape([*variables]))
        self._spend(array.size)
        for entry in self._children(parameter, "Entry"):
            tokens = self._words(entry, "Instance")
            if len(tokens) != len(variables):
                names = listed(each.spelling for each in variables) or "no variable"
                raise ModelError(f"<Instance> needs {len(variables)} words ({names}), and has {len(tokens)}")
            pairs = list(zip(tokens, variables, strict=True))
            cells = array[(*(_selected(token, each) for token, each in pairs), ...)]
            self._spend(cells.size)
            words = self._words(entry, "ProbTable" if children else "ValueTable")
            numbers = _numbers(words, tuple(each.size for token, each in pairs if token == "-"), children)
            spread = [each.size if token == "-" else 1 for token, each in pairs if token in ("-", "*")]
            cells[...] = numbers.reshape(spread) if numbers.ndim else numbers
        return array

    def _spend(self, cells: int) -> None:
        self.written_cells += cells
        if self.written_cells > MOST_WRITTEN_CELLS:
            raise TooLargeError(
                f"the tables and their entries cover over {MOST_WRITTEN_CELLS:,} cells; give the tables fewer parents"
            )

    def _add(self, network: DynamicDecisionNetwork, variable: _Declared) -> None:
        self.element, self.subject = self.declarations[variable.spelling], variable.spelling
        if variable.role == _ACTION:
            network.add_decision(variable.name, variable.values)
        elif variable.role == _READING:
            network.add_sensor(variable.name, variable.values, reading=self._table(variable.spelling))
        elif variable.role == _BEFORE:
            observed = as_flag(self.element.get("fullyObs", "false").strip(), "fullyObs")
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


def _selected(token: str, variable: _Declared) -> int | slice:
    if token in ("*", "-"):
        return slice(None)
    if token not in variable.positions:
        raise ModelError(f"for {variable.spelling}, {unknown('value', token, variable.values)}")
    return variable.positions[token]


def _numbers(words: list[str], stepped: tuple[int, ...], children: list[_Declared]) -> Floats:
    """An entry's numbers. `stepped` has the sizes of its `-` positions."""
    if children and words == ["uniform"]:
        return np.array(1 / math.prod(each.size for each in children))
    if children and words == ["identity"]:
        if len(stepped) != 2 or stepped[0] != stepped[1]:
            raise ModelError("`identity` needs two `-` in the <Instance>, for variables of the same size")
        return np.eye(stepped[0])
    return number_block(words, stepped, is_probability=bool(children))


def _conditionals(joint: Floats, count: int) -> Iterator[Floats]:
    """Split a table over `count` trailing variables by the chain rule, the last variable first."""
    for _ in range(count - 1):
        totals = joint.sum(axis=-1, keepdims=True)
        yield np.divide(joint, totals, out=np.full(joint.shape, 1 / joint.shape[-1]), where=totals > 0)
        joint = totals[..., 0]
    # Not rescaled, so that the network's check sees a joint table which does not sum to one.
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
    return [_unused(name, taken | set(names)) if name == STEP else name for name in names]


def _common_stem(before: str, after: str) -> str:
    """The whole words and numbers that both begin with, so that pos_now and pos_next give pos, not pos_n."""
    pieces = zip(*(re.findall(r"[^\W\d_]+|\d+|.", name) for name in (before, after)), strict=False)
    return "".join(piece for piece, _ in takewhile(lambda pair: pair[0] == pair[1], pieces)).rstrip("_-.")


def _unused(name: str, taken: set[str]) -> str:
    candidates = (name if count == 1 else f"{name}_{count}" for count in range(1, len(taken) + 2))
    return next(candidate for candidate in candidates if candidate not in taken)
