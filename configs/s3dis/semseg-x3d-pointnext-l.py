# PointNeXt-L with X-3D.
_base_ = ["../_base_/x3d_s3dis.py"]

model = dict(backbone=dict(type="X3D-PointNeXt", variant="L"))
