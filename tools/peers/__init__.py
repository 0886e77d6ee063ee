"""Runs other people's checkouts on this machine, for the parity tests and the benchmark."""

import sys
import types
from typing import Any


def stand_in(name: str, **contents: Any) -> None:
    """Make `import name` give a module with these contents."""
    sys.modules[name] = types.ModuleType(name)
    vars(sys.modules[name]).update(contents)
