# The settings of the authors' released model, for which they report 71.8 mIoU on Area 5.
_base_ = ["../_base_/x3d_s3dis.py"]

model = dict(
    backbone=dict(
        type="X3D-PointMetaBase",
        variant="L",
        x3d=dict(structure="pca_svd", absolute=True, kernel_norm="batch", ncp="max"),
    )
)
