"""The roles that the nodes of another tool's network may be given."""

from collections.abc import Mapping

from ddn.errors import ModelError, unknown

ROLES = ("sensor", "observed", "decision", "hidden")


def check_roles(roles: Mapping[str, str]) -> None:
    for name, role in roles.items():
        if role not in ROLES:
            raise ModelError(f"{name}: {unknown('role', role, ROLES)}")
