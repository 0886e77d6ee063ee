# PointMetaBase-S with X-3D.
_base_ = ["../_base_/x3d_modelnet40.py"]

model = dict(backbone=dict(type="X3D-PointMetaBase", variant="S"))
