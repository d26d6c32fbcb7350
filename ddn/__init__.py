"""Dynamic decision networks: model, filter, plan, simulate and draw.

The public names are listed in __init__.pyi. Each is imported on first use, so that the command line starts at once.
"""

import lazy_loader

_imported, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    member = _imported(name)
    from ddn.arguments import made_public

    public = globals()[name] = made_public(member)
    return public
