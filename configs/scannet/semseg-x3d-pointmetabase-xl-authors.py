# The settings of the authors' released model, for which they report 72.8 mIoU on the validation set.
_base_ = ["../_base_/x3d_scannet.py"]

model = dict(
    backbone=dict(
        type="X3D-PointMetaBase",
        variant="XL",
        radius=0.05,
        global_features=["max"],
        x3d=dict(structure="pointhop", absolute=True, kernel_norm="rms", ncp="max"),
    )
)
