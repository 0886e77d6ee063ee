# The settings of the authors' released model, for which they report 72.1 mIoU on Area 5.
_base_ = ["../_base_/x3d_s3dis.py"]

model = dict(
    backbone=dict(
        type="X3D-PointMetaBase",
        variant="XL",
        x3d=dict(structure="pca_svd", absolute=True, kernel_norm="rms", ncp="max"),
    )
)
