"""The X-3D block and its parts, as ordinary modules for any network."""

from .dense import Dense, Dropout, Linear, dense_stack
from .kernel import Denoise, StructureEmbedding, StructureKernel
from .position import EdgeValue, PositionEncoding
from .structures import PCA, STRUCTURES, PointHop, Structure, register_structure
from .x3d import ContextFusion, X3DBlock, X3DOptions

__all__ = [
    "PCA",
    "STRUCTURES",
    "ContextFusion",
    "Denoise",
    "Dense",
    "Dropout",
    "EdgeValue",
    "Linear",
    "PointHop",
    "PositionEncoding",
    "Structure",
    "StructureEmbedding",
    "StructureKernel",
    "X3DBlock",
    "X3DOptions",
    "dense_stack",
    "register_structure",
]
