# PointMetaBase-XL with X-3D.
_base_ = ["../_base_/x3d_scannet.py"]

model = dict(backbone=dict(type="X3D-PointMetaBase", variant="XL", radius=0.05, global_features=["max"]))
