# One of the six folds; the config that it extends is Area 5's.
_base_ = ["semseg-x3d-pointmetabase-l.py"]

data = dict(
    train=dict(split=("Area_1", "Area_2", "Area_3", "Area_5", "Area_6")),
    val=dict(split="Area_4"),
    test=dict(split="Area_4"),
)
