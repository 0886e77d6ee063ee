"""Scores of a labelling."""

import numpy as np


def class_iou(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Intersection over union per class; NaN for a class on neither side. Negative truth is ignored."""
    kept = truth >= 0
    pairs = truth[kept].astype(np.int64) * classes + predicted[kept]
    confusion = np.bincount(pairs, minlength=classes**2).reshape(classes, classes)
    union = confusion.sum(0) + confusion.sum(1) - confusion.diagonal()
    return np.divide(confusion.diagonal(), union, out=np.full(classes, np.nan), where=union > 0)
