"""Installs the test report hook, then runs the `sitecustomize` that this file shadows.

Any Python may load this file, so it keeps to syntax that all of them know.
"""

import os
import sys

_OLDEST_PYTHON = (3, 8)

if sys.version_info >= _OLDEST_PYTHON:
    __import__("terrarium_report")

_folder = os.path.dirname(os.path.abspath(__file__))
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
