from itertools import combinations, permutations

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

from pdekern import DataError, designs, scores

TRIANGLE = [[0, 0], [1, 0], [0, 1]]


def crowding(points):
    return sum(1 / np.prod(a - b) ** 2 for a, b in combinations(points, 2))


def test_maxpro_is_as_good_as_the_best_latin_hypercube():
    best = min(crowding((np.c_[np.arange(6), order] + 0.5) / 6) for order in permutations(range(6)))
    assert crowding(designs.maxpro(6)) <= best


def test_maxpro_fills_its_box_and_each_side():
    points = designs.maxpro(50, [(2, 3), (-10, 0), (0, 1e-3)], seed=3)
    unit = (points - [2, -10, 0]) / [1, 10, 1e-3]
    assert np.all(np.arange(50) == np.sort((50 * unit).astype(int), axis=0).T)
    assert crowding(unit) < 0.5 * min(crowding(stats.qmc.Halton(3, rng=k).random(50)) for k in range(3))
    assert unit == pytest.approx(designs.maxpro(50, 3, seed=3))
    assert designs.maxpro(1).tolist() == [[0.5, 0.5]]


def test_greedy_maximin_halves_the_widest_gap_in_any_units():
    assert designs.greedy_maximin([0], np.arange(9), 4).ravel().tolist() == [8, 4, 2, 6]
    points, units = np.random.default_rng(0).random((60, 2)), np.array([1e-3, 1e6])
    chosen = designs.greedy_maximin(points[:5], points[5:], 10)
    assert designs.greedy_maximin(points[:5] * units, points[5:] * units, 10) == pytest.approx(chosen * units)
    assert len(designs.greedy_maximin([], points, 3)) == 3


def test_space_filling_degree():
    assert designs.space_filling_degree(TRIANGLE) == pytest.approx(0.5)
    assert designs.space_filling_degree(TRIANGLE, [(0, 2), (-1, 1)]) == pytest.approx(0.125)
    assert designs.space_filling_degree([0.2, 0.5]) == pytest.approx(0.3)
    assert designs.space_filling_degree([[0, 0], [0.5, 0.5], [1, 1]]) == 0


def test_a_spread_subset_meets_the_papers_rule():
    pool = np.random.default_rng(0).random((200, 2))
    chosen = pool[designs.spread_subset(pool, 10)]
    assert len(chosen) == 10 and pdist(chosen).min() >= 0.2 and designs.space_filling_degree(chosen) >= 0.75


def test_scores():
    truth, mean, sd = np.array([1.0, 3, 5, 7]), np.array([2.0, 3, 4, 7]), np.array([0.4, 1, 2, 0])
    assert scores.srmse(truth, mean) == pytest.approx(np.sqrt(0.5 / 5))
    assert scores.srmse(truth, 4) == pytest.approx(1)
    assert scores.msll(truth, mean, sd) == pytest.approx(
        -stats.norm(mean[:3], sd[:3]).logpdf(truth[:3]).mean()
    )
    assert scores.coverage(truth, mean, sd) == 0.75


def test_the_error_splits_at_the_hull():
    points = [[0.2, 0.2], [0.5, 0.5], [0.6, 0.6], [-1, 0]]
    assert scores.inside_hull(points, TRIANGLE).tolist() == [True, True, False, False]
    assert scores.inside_hull([0, 1.5, 2], [1, 2]).tolist() == [False, True, True]
    assert scores.hull_split([1, -1, 1, -1], [1.1, -1.1, 3, 1], points, TRIANGLE) == pytest.approx((0.1, 2))
    assert np.isnan(scores.hull_split([1, 2], [1, 2], points[:2], TRIANGLE).outside)


@pytest.mark.parametrize(
    ("function", "arguments", "cause"),
    [
        (designs.maxpro, (0,), "'count'"),
        (designs.maxpro, (5, [(1, 0)]), "rising"),
        (designs.greedy_maximin, ([0], [0, 1], 2), "only 1"),
        (designs.greedy_maximin, (TRIANGLE, [0, 1], 1), "1 columns"),
        (designs.space_filling_degree, ([[0, 0], [2, 0], [0, 2]],), "outside the box"),
        (designs.spread_subset, (TRIANGLE, 3), "found no 3"),
        (scores.srmse, ([1, 2], [[1], [2]]), "shape"),
        (scores.srmse, ([1, np.nan], [1, 2]), "missing"),
        (scores.srmse, ([1, 1], [1, 2]), "all equal"),
        (scores.srmse, (["a"], [1]), "numbers"),
        (scores.msll, ([1], [1], [-1]), "negative"),
        (scores.inside_hull, (TRIANGLE, [[0, 0], [1, 1], [2, 2]]), "no volume"),
    ],
)
def test_bad_input_names_its_cause(function, arguments, cause):
    with pytest.raises(DataError, match=cause):
        function(*arguments)
