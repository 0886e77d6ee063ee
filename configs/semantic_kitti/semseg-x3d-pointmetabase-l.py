# PointMetaBase-L with X-3D. The radius is wide for the grid, because a frame thins out with range.
_base_ = ["../_base_/x3d_semantic_kitti.py"]

model = dict(backbone=dict(type="X3D-PointMetaBase", variant="L", radius=0.25))
