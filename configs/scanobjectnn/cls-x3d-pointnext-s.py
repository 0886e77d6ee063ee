# PointNeXt-S with X-3D.
_base_ = ["../_base_/x3d_scanobjectnn.py"]

model = dict(backbone=dict(type="X3D-PointNeXt", variant="S"))
