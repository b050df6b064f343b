"""How often does PySINDy's weak form find exactly the right terms? It needs PySINDy, and not pdekern.

python benchmarks/discovery_sindy.py [--draws 10] [--noise 0.1] [part of a problem's name ...]

It is given an even grid and the library that `discover` builds, less u_x^2, which its weak form lacks. Its
guide advises scanning the threshold and the size of the subdomains. Here, for each problem, size of grid and
noise, the best setting is picked by the share of exact answers itself, which no user could do.
"""

import argparse
import warnings
from itertools import product

import numpy as np
import pysindy as ps
from discovery_problems import TUNED, UNSEEN, factors

GRIDS = ((12, 24), (16, 32), (24, 48), (32, 64), (48, 96), (64, 128), (100, 256), (200, 256))
SUBDOMAINS = 200
HALF_WIDTHS = (1 / 20, 1 / 10, 1 / 5)  # of the domain; the first is PySINDy's default
THRESHOLDS = np.geomspace(0.003, 1.0, 16)  # on columns and a left side of unit length


def answers(case, shape, noise, seed):
    """For each setting, whether it finds exactly the case's terms."""
    table, found = case.gridded(*shape, noise, seed), []
    # PySINDy wants space first. It gets the field and the coordinates in units of their own sizes.
    x, t, u = table["x"].T / case.width, table["t"].T / case.duration, table["u"].T / table["u"].std()
    truth = {tuple(sorted(factors(term))) for term in case.terms}
    for share in (share for share in HALF_WIDTHS if 2 * share * min(shape) > 3):  # it fails on fewer points
        np.random.seed(seed)  # noqa: NPY002
        library = ps.WeakPDELibrary(
            function_library=ps.PolynomialLibrary(3, include_bias=False),
            derivative_order=4,
            spatiotemporal_grid=np.stack([x, t], axis=-1),
            include_bias=True,
            K=SUBDOMAINS,
            H_xt=[share, share],
        )
        columns = np.asarray(library.fit_transform([u[..., None]])[0])
        terms = [term_of(name) for name in library.get_feature_names(["u"])]
        kept = [k for k, term in enumerate(terms) if len(term) <= 3]
        columns, left = columns[:, kept], np.asarray(library.convert_u_dot_integral(u[..., None]))
        columns, left = columns / np.linalg.norm(columns, axis=0), left / np.linalg.norm(left)
        for threshold, alpha in product(THRESHOLDS, (1e-12, 1e-3)):
            chosen = ps.STLSQ(threshold=threshold, alpha=alpha).fit(columns, left).coef_[0]
            found.append({terms[kept[k]] for k in np.flatnonzero(chosen)} == truth)
    return found


def term_of(name):
    """From PySINDy's "u^2u_11": the order of each factor."""
    head, mark, axes = name.partition("u_")
    power = int(head.partition("^")[2] or 1) if head.startswith("u") else 0
    return (0,) * power + (len(axes),) * bool(mark)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chosen", nargs="*", default=[""])
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--noise", type=float, default=0.1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name, case in (TUNED | UNSEEN).items():
        for shape in GRIDS if any(name.startswith(word) for word in arguments.chosen) else ():
            draws = []
            for seed in range(arguments.draws):
                draws.append(answers(case, shape, arguments.noise, seed))
                if len(draws) == 3 and np.sum(draws, axis=0).max() < 2:  # 90% of ten is then out of reach
                    break
            best = np.sum(draws, axis=0).max()
            print(f"| {name} | {arguments.noise:.0%} | {np.prod(shape)} | {best}/{len(draws)} |", flush=True)
            if best >= 0.9 * len(draws):
                break
