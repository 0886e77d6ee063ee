# PointMetaBase-XL with X-3D as the paper's supplement describes it.
_base_ = ["../_base_/x3d_s3dis.py"]

model = dict(backbone=dict(type="X3D-PointMetaBase", variant="XL"))
