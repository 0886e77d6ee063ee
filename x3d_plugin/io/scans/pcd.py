"""PCD, through pypcd4."""

from pathlib import Path

import numpy as np
import pypcd4

from .scan import Scan, check_count, from_records


def read_pcd(path: Path) -> Scan:
    cloud = pypcd4.PointCloud.from_path(path)
    records = np.atleast_1d(cloud.pc_data)
    check_count(cloud.metadata.points, len(records))
    return from_records(path, records)
