# An implicit model in place of every downsampling block.
# relation: pointnet2, randla, gam or repsurf. kernel: implicit_mlp, explicit_mlp, rsconv or kpconv.
_base_ = ["../s3dis/semseg-x3d-pointmetabase-l-baseline.py"]

model = dict(backbone=dict(implicit=dict(relation="randla", kernel="rsconv")))
