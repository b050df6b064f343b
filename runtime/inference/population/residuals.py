"""What the residuals of all the runs of a population say together."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc

from pdekern.runtime.inference.population.mixed import Mixed
from pdekern.runtime.inference.sizing import Block
from pdekern.runtime.inference.tuning import FALSE_ALARM
from pdekern.runtime.numerics.arrays import Array

_CELLS = 10  # along each coordinate, in which the residuals of all runs are pooled
_VISIBLE = 0.2  # of the noise: a smaller effect may be that of a skewed posterior, which many runs would show
_CORRELATED = 4.0  # sds of the products of neighbours


def examine(mixed: Mixed) -> tuple[str | None, float]:
    """A message if there is misfit, and a factor for the variances of the locations."""
    tree, scores, found = mixed.linear.hierarchy, mixed.scores, list[tuple[str, float]]()
    leverages = mixed.leverages
    for block in tree.readings.blocks:
        own, spent = scores[block.rows], leverages[block.rows] * (block.scatter.sides == 0)
        if block.scatter.counted:  # much of a small count's score is drawn at random, and no fit takes that
            spent *= 1 - 1 / (1 + mixed.pull.sizes[block.rows] ** 2)
        found += _shared(block, own, (1 - spent).clip(0.05), FALSE_ALARM / len(tree.readings.blocks))
        found += _serial(block, own, tree.run_of[block.rows])
    # A test this strict leaves room for a population whose tails are heavier than the model's.
    if (chances := mixed.chances).min() < FALSE_ALARM**3 / len(chances):
        found.append(
            (f"the run '{tree.parts[int(chances.argmin())].label}' fits far worse than the others", 1.0)
        )
    if not found:
        return None, 1.0
    message = (
        f"the model does not fully describe the data: {'; '.join(text for text, _ in found[:4])}. Some "
        "of that may pass for differences between the runs. A term, or a parameter per run, may be missing."
    )
    return message, max(factor for _, factor in found)


def _shared(block: Block, scores: Array, left: Array, alarm: float) -> Iterator[tuple[str, float]]:
    """A pattern that the runs share, or an excess over a known noise. `left` has the scores' variances."""
    for name, column in zip(block.scatter.spec.names, block.scatter.columns.T, strict=False):
        edges = np.unique(np.quantile(column, np.linspace(0, 1, _CELLS + 1), method="lower"))
        cell = edges.searchsorted(column)
        sums, counts = np.bincount(cell, scores), np.bincount(cell, left)
        squares, worst = np.sum(sums**2 / counts), np.argmax(sums**2 / counts)
        if chdtrc(len(sums), squares) < alarm and abs(scores[cell == worst].mean()) > _VISIBLE:
            side = "above" if sums[worst] > 0 else "below"
            yield f"near {name} = {edges[worst]:.4g}, {block.name} reads {side} the fit", squares / len(sums)
    ratio = scores @ scores / left.sum()
    if not len(block.slots) and chdtrc(left.sum(), scores @ scores) < alarm and ratio > 1 + _VISIBLE:
        yield f"{block.name} varies {ratio:.2g} times as much as its noise allows", ratio


def _serial(block: Block, scores: Array, runs: Array) -> Iterator[tuple[str, float]]:
    """Neighbours along the first coordinate that err alike. A run's own fit only makes them err apart."""
    points = block.scatter.columns[:, : len(block.scatter.spec.names)]
    order = np.lexsort((*points.T, runs))
    tracks, scores = np.column_stack([runs, points[:, 1:]])[order], scores[order]
    products = (scores[1:] * scores[:-1])[np.all(tracks[1:] == tracks[:-1], axis=1)]
    share = min(products.sum() / (scores @ scores + 1e-300), 0.95)
    if share > _VISIBLE and products.sum() > _CORRELATED * np.linalg.norm(products):
        yield (
            f"neighbouring residuals of {block.name} have a correlation of {share:.2f}",
            (1 + share) / (1 - share),
        )
