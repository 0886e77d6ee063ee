# PointMetaBase-L without X-3D. Any config becomes its baseline with x3d=False.
_base_ = ["../_base_/x3d_s3dis.py"]

model = dict(backbone=dict(type="X3D-PointMetaBase", variant="L", x3d=False))
