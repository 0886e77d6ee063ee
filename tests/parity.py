"""Shared by the parity tests. Run as a script, it records the authors' outputs:

PYTHONPATH=tools python tests/parity.py CHECKOUT
"""

import json
import sys
import zlib
from pathlib import Path

import numpy as np
import torch
from clouds import batch
from peers import openpoints

RECORDED = Path(__file__).parent / "recorded" / "openpoints.npz"
PARAMETERS = {
    "s3dis/pointmetabase-l": 2_737_677,
    "s3dis/pointmetabase-l-x-3d": 3_829_901,
    "s3dis/pointmetabase-xl": 15_283_981,
    "s3dis/pointmetabase-xl-x-3d": 19_379_085,
    "s3dis/pointmetabase-xxl": 19_671_565,
    "scannet/pointmetabase-l": 2_741_780,
    "scannet/pointmetabase-l-x3d": 3_808_084,
    "scannet/pointmetabase-xl": 15_298_324,
    "scannet/pointmetabase-xl-x3d": 19_394_388,
    "s3dis/pointnext-s": 792_237,
    "s3dis/pointnext-b": 3_827_853,
    "s3dis/pointnext-l": 7_125_069,
    "s3dis/pointnext-xl": 41_576_461,
    "scanobjectnn/pointmetabase-s": 1_420_431,
    "scanobjectnn/pointnext-s": 1_367_119,
    "shapenetpart/pointmetabase-s": 1_018_034,
    "shapenetpart/pointnext-s": 981_842,
}


def seeded_weights(shapes):
    """The same float64 values on every machine and version, from the tensors' names alone."""
    state = {}
    for name, shape in shapes.items():
        seed = zlib.crc32(name.replace("dynamic_latent.convs_pe_mul", "convs2").encode())
        values = np.random.RandomState(seed).uniform(-1, 1, shape)
        if name.endswith("num_batches_tracked"):
            values = np.zeros(shape, np.int64)
        elif len(shape) > 1:
            values = values / np.sqrt(shape[1])
        elif name.endswith(("running_var", "weight")):
            values = 1 + values / 2
        else:
            values = values / 4
        state[name] = torch.from_numpy(values)
    return state


def inputs(config, dtype=torch.float64):
    sizes = [1024] * 2 if config["NAME"] == "BaseSeg" else [256] * 6
    data = batch(sizes, channels=config["encoder_args"]["in_channels"], dtype=dtype)
    # Wide enough that the deepest balls differ: BatchNorm of equal rows would amplify rounding.
    data["coord"] *= torch.tensor([4, 0.5, 0.1] if config["NAME"] == "BaseSeg" else [1, 1, 0.3])
    return data


def train_once(model, data):
    logits = model.train()(data)
    torch.nn.functional.cross_entropy(logits, torch.arange(len(logits)) % 13).backward()
    return logits.detach()


def fingerprint(model, data):
    """Some logits, and the sorted norms of gradients and statistics, which no layout changes."""
    logits = train_once(model, data)
    gradients = sorted(p.grad.norm().item() for p in model.parameters())
    statistics = sorted(b.double().norm().item() for b in model.buffers())
    with torch.no_grad():
        evaluated = model.eval()(data)
    samples = (out.flatten()[:: 1 + out.numel() // 100] for out in (logits, evaluated))
    return np.concatenate([*samples, gradients, statistics])


def their_model(root, name):
    config = openpoints.model_config(root, name)
    config["cls_args"]["dropout"] = 0
    theirs = openpoints.OpenPointsModel(root, config).double()
    shapes = {key: list(value.shape) for key, value in theirs.model.state_dict().items()}
    theirs.model.load_state_dict(seeded_weights(shapes))
    return theirs, config, shapes


if __name__ == "__main__":
    records = {}
    for name in PARAMETERS:
        theirs, config, shapes = their_model(Path(sys.argv[1]), name)
        records[f"{name}:model"] = np.array(json.dumps([config, shapes]).encode())
        records[f"{name}:outputs"] = fingerprint(theirs, inputs(config))
    np.savez_compressed(RECORDED, **records)
