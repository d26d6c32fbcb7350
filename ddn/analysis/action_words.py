"""Actions in the few words that an explanation has room for."""

from collections.abc import Mapping

from ddn.errors import listed
from ddn.model.attributes import in_words
from ddn.model.factored import Model
from ddn.model.variables import differences, label

_MOST_NAMED = 4


def action_words(model: Model, action: Mapping[str, str]) -> str:
    """The whole of a short action; of a long one, only the options that are not defaults."""
    if len(action) <= _MOST_NAMED:
        return label(action, len(model.decisions) > 1)
    return changes(model.defaults, action) or "nothing (all defaults)"


def change_words(model: Model, advised: Mapping[str, str], action: Mapping[str, str]) -> str:
    """Another action than the advised one. Of a long one, only how it differs."""
    return (len(action) > _MOST_NAMED and changes(advised, action)) or action_words(model, action)


def changes(before: Mapping[str, str | None], after: Mapping[str, str]) -> str:
    return listed((f"{name}={option}" for name, option in differences(before, after).items()), 6)


def unit_words(model: Model) -> str:
    """Which kind of unit an answer is for; empty if all are alike."""
    return f"This is for a unit with {in_words(model.attribute_values)}." if model.attributes else ""
