# The structure is PCA.
# The config that it extends has PointHop, denoising and parallel NCP.
_base_ = ["../s3dis/semseg-x3d-pointmetabase-l.py"]

model = dict(backbone=dict(x3d=dict(structure="pca")))
