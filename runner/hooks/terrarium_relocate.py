"""Leads an editable install that names the user's checkout to the workspace instead.

The portable tier works on a copy at another path, and no sandbox can read the checkout. A venv that lies outside the
project cannot be rewritten, so what its `.pth` files have set up is changed here, as Python starts.
"""

from __future__ import annotations

import os
import sys


def _read_paths() -> list[str]:
    with open(os.path.join(os.path.dirname(__file__), "paths"), "rb") as file:
        return os.fsdecode(file.read()).split("\0")


_CHECKOUT, _WORKSPACE = _read_paths()


def _relocated(path: str) -> str:
    real = os.path.realpath(path)
    if os.path.isabs(path) and os.path.commonpath([real, _CHECKOUT]) == _CHECKOUT:
        return _WORKSPACE + real[len(_CHECKOUT) :]
    return path


def _relocate_values(places: dict[str, str | list[str]]) -> None:
    for name, place in places.items():
        places[name] = (
            _relocated(place)
            if isinstance(place, str)
            else [_relocated(it) for it in place]
        )


def _relocate_finders() -> None:
    """Some installs have a table of packages, and put no folder on `sys.path`."""
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable___"):
            # These are the tables of setuptools.
            _relocate_values(getattr(module, "MAPPING", {}))
            _relocate_values(getattr(module, "NAMESPACES", {}))
        elif name == "editables.redirector":
            # Hatch and PDM can install with this.
            _relocate_values(getattr(module.RedirectingFinder, "_redirections", {}))


sys.path[:] = [_relocated(entry) for entry in sys.path]
_relocate_finders()
