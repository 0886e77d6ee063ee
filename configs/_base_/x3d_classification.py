# What the classification datasets share.
_base_ = ["x3d_runtime.py"]

batch_size, batch_size_val = 32, 64
test = dict(type="ClsVotingTester", num_repeat=1)  # more repeats would report only the best
hooks = [
    *(dict(type=name) for name in ("CheckpointLoader", "ModelHook", "IterationTimer", "InformationWriter")),
    *(dict(type=name) for name in ("ClsEvaluator", "CheckpointSaver", "PreciseEvaluator")),
]
model = dict(type="X3D-Classifier", backbone=dict(task="cls"))
