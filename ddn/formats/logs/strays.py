"""Findings that a static network's log holds under the wrong headings. Any node may lack a column there, so they would
be dropped unseen."""

from itertools import pairwise

from ddn.errors import EvidenceError, listed
from ddn.formats.logs.columns import WRITTEN_BY_DDN, Columns, positions_in
from ddn.formats.logs.sheet import Sheet, folded, is_blank
from ddn.model.factored import Model
from ddn.model.variables import Variable


def refuse_long_form(model: Model, sheet: Sheet) -> None:
    """With a row for each node and its value, the first such row passes for the header."""
    nodes = {folded(each.name): each for each in (*model.readables, *model.inspectable)}
    for name, beside in pairwise(map(folded, sheet.columns)):
        if name in nodes and beside not in nodes and _are_values(nodes[name], [beside]):
            raise EvidenceError(
                f"{sheet.source} seems to have a row for each node and its value; give each node a column instead, "
                "headed by its name"
            )


def refuse_stray_findings(columns: Columns) -> None:
    model = columns.model
    lacking = [each for each in (*model.readables, *model.inspectable) if not columns.sheet.alike(each.name)]
    for heading, column in columns.labels.items():
        texts = [text for text in column.texts if not is_blank(text)]
        if not texts or heading.startswith(WRITTEN_BY_DDN):
            continue
        if owners := [each.name for each in lacking if _are_values(each, texts)]:
            owners.sort(key=lambda name: folded(heading) not in folded(name) and folded(name) not in folded(heading))
            raise EvidenceError(
                f"{columns.sheet.source}: the model has no {heading!r}, but that column holds values of "
                f"{listed(owners, 4)}; head it with its node's name, or delete it"
            )


def _are_values(variable: Variable, texts: list[str]) -> bool:
    if len(texts) > 2 * variable.size:  # too many, even with other spellings
        return False
    return all(each is not None and each >= 0 for each in positions_in(variable, texts))
