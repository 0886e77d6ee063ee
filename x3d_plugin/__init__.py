"""X-3D for Pointcept. Importing the package is free; PyTorch loads with the first name used."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .host.predictor import Predictor
    from .models import build_model, from_openpoints

__all__ = ["Predictor", "build_model", "from_openpoints"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = ".host.predictor" if name == "Predictor" else ".models"
    return getattr(importlib.import_module(module, __name__), name)
