"""Loads the hook that lies beside it, then runs the `sitecustomize` that this file shadows.

Any Python may load this file, so it keeps to syntax that all of them know.
"""

import os
import sys

_OLDEST_PYTHON = (3, 8)

_folder = os.path.dirname(os.path.abspath(__file__))
for _hook in ("terrarium_report", "terrarium_relocate"):
    if sys.version_info >= _OLDEST_PYTHON and os.path.exists(
        os.path.join(_folder, _hook + ".py")
    ):
        __import__(_hook)

_places = [i for i, entry in enumerate(sys.path) if os.path.abspath(entry) == _folder]
_entries = [(i, sys.path[i]) for i in _places]
for _place in reversed(_places):
    del sys.path[_place]

_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    # Python 2 does not say which module is missing.
    if getattr(_error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _this)
    for _place, _entry in _entries:
        sys.path.insert(_place, _entry)
