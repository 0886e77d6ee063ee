"""Two gloo ranks with SyncBatchNorm against one rank on the joined batch."""

import pytest
import torch
import torch.distributed as dist
from clouds import batch
from test_families import small

SIZES = [3, 150, 260]  # rank 0 gets the first cloud, which thins to a single point
FAMILIES = ["pointmetabase", "pointnext", "pointnext-s", "transformer", "dela"]


def outcome(family, rows, offset, synced):
    torch.manual_seed(0)
    steady = dict(drop_path=0, drop_stage=0) if family == "dela" else {}
    model, data = small(family, dropout=0, **steady).double(), batch(SIZES, dtype=torch.float64)
    if synced:
        model = torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)
    logits = model(dict(coord=data["coord"][rows], feat=data["feat"][rows], offset=torch.tensor(offset)))
    logits.sin().sum().backward()
    return logits.detach(), [p.grad for p in model.parameters()], list(model.buffers())


def _rank(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/meet", rank=rank, world_size=2)
    part = [(slice(0, 3), [3]), (slice(3, None), [150, 410])][rank]
    torch.save({family: outcome(family, *part, True) for family in FAMILIES}, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torch.multiprocessing.spawn(_rank, (folder,), nprocs=2)
    return [torch.load(folder / f"{rank}.pt", weights_only=True) for rank in range(2)]


@pytest.mark.parametrize("family", FAMILIES)
def test_two_ranks_equal_one(ranks, family):
    logits, gradients, statistics = zip(*(rank[family] for rank in ranks))
    joined = torch.cat(logits), [a + b for a, b in zip(*gradients)], statistics[0]
    torch.testing.assert_close(
        joined, outcome(family, slice(None), [3, 153, 413], False), rtol=1e-8, atol=1e-8
    )
    torch.testing.assert_close(*statistics, rtol=0, atol=0)
