"""The backbones. Importing a family's module registers it."""

from .backbone import BACKBONES, Backbone, build_model
from .openpoints import from_openpoints
from .pointmetabase import PointMetaBase
from .pointnext import PointNeXt

__all__ = ["BACKBONES", "Backbone", "PointMetaBase", "PointNeXt", "build_model", "from_openpoints"]
