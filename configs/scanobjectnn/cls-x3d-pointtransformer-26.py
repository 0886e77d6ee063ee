# PointTransformer with X-3D, on the base's recipe.
_base_ = ["../_base_/x3d_scanobjectnn.py"]

model = dict(backbone=dict(type="X3D-PointTransformer", variant=26))
