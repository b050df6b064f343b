"""Long tables, many fits, files, and how soon a process answers."""

import os
import tempfile
from functools import partial

import numpy as np
import pandas as pd
from contest import Contest
from fits import command
from scipy.special import j0

HEAT = "domain t in [0, 1], x in [0, 1]; u_t = D*u_xx"
WALLS = "; u = sin(pi*x) at t = 0; u = 0 at x = 0; u = 0 at x = 1"
DISC = "x in [-1, 1], y in [-1, 1]; where x^2 + y^2 <= 1; u = 0 at x^2 + y^2 = 1"


def rod(rng, rows):
    t, x = rng.random((2, rows))
    return {"t": t, "x": x, "u": np.exp(-0.1 * np.pi**2 * t) * np.sin(np.pi * x)}


def membrane(rng, rows):
    r, angle = np.sqrt(rng.random(rows)), rng.uniform(0, 2 * np.pi, rows)
    x, y = r * np.cos(angle), r * np.sin(angle)
    return {"x": x, "y": y, "u": (1 - r**2) * (2 + x) / 0.8}


def cooling_disc(rng, rows):
    table, t, root = membrane(rng, rows), rng.random(rows), 2.404825557695773
    return table | {"t": t, "u": np.exp(-0.1 * root**2 * t) * j0(root * np.hypot(table["x"], table["y"]))}


def written(folder, make, rows):
    """With the six digits of a logger, which pandas reads faster than a double's seventeen."""
    rng, path = np.random.default_rng(0), folder / f"{make.__name__}{rows}.csv"
    table = pd.DataFrame(make(rng, rows))
    table.assign(u=table["u"] + rng.normal(0, 0.01, rows)).to_csv(path, index=False, float_format="%.6g")
    return path


def fitted(text, path, in_memory=False):
    import pdekern

    data = pd.read_csv(path) if in_memory else path
    return lambda: (lambda fit: abs(fit.params["D"] - 0.1) / fit.sd["D"])(pdekern.fit(text, data))


def only(function, *arguments):
    return lambda: function(*arguments) is None or None


def long_tables(problems, folder):
    for rows in (100_000, 1_000_000):
        path = written(folder, rod, rows)
        contenders = {
            "`pandas.read_csv`": partial(only, pd.read_csv, path),
            "`fit`, from the file": partial(fitted, HEAT + WALLS, path),
            "`fit`, from a DataFrame": partial(fitted, HEAT + WALLS, path, True),
            "`fit`, from the file, no conditions": partial(fitted, HEAT, path),
        }
        yield Contest(f"Rod, {rows:,} rows", contenders, float)
    for name, make, text in (
        ("Loaded disc", membrane, f"domain {DISC}; -D*lap(u) = 1 + x"),
        ("Cooling disc", cooling_disc, f"domain t in [0, 1], {DISC}; u_t = D*lap(u)"),
    ):
        contenders = {"`fit`, from the file": partial(fitted, text, written(folder, make, 50_000))}
        yield Contest(f"{name}, 50,000 rows", contenders, float)


def together(problem, jobs, backend="loky"):
    import joblib

    import pdekern

    rng, column = np.random.default_rng(1), problem.names[2]
    exact = problem.extrapolated(tuple(problem.truth.values()))
    tables = [problem.table | {column: rng.normal(exact, problem.noise)} for _ in range(200)]

    def work():
        with joblib.parallel_config(backend=backend):
            return pdekern.fit_many(problem.text, tables, jobs=jobs).select_dtypes("number").to_numpy()

    if backend == "dask":
        from distributed import Client

        work.close = Client(n_workers=jobs, threads_per_worker=1, dashboard_address=None).shutdown
    return work


def many_fits(problems, folder):
    for name in ("Burgers", "uptake"):
        first = []

        def difference(numbers, first=first):
            first.append(numbers)
            return np.abs(numbers - first[0]).max()

        labels = {"two cores": (2,), "one core": (1,), "Dask, two workers": (2, "dask")}
        contenders = {label: partial(together, problems[name], *how) for label, how in labels.items()}
        yield Contest(f"{name}, 200 fits", contenders, difference)


def table_read(path):
    import pdekern
    from pdekern.layout import layout_of
    from pdekern.tables import read_measurements

    return only(read_measurements, path, layout_of(pdekern.compile(HEAT).module))


def loaded(path):
    import pdekern

    return only(pdekern.load, path)


def files(problems, folder):
    import pdekern

    for rows in (1000, 1_000_000):
        path = written(folder, rod, rows)
        contenders = {
            "read and checked": partial(table_read, path),
            "`pandas.read_csv`": partial(only, pd.read_csv, path),
        }
        yield Contest(f"Table, {rows:,} rows", contenders)
        saved = path.with_suffix(".fit")
        pdekern.fit(HEAT, path).save(saved)
        yield Contest(f"Saved fit, {rows:,} rows", {"`pdekern.load`": partial(loaded, saved)})


def after_installing(*arguments):
    run = command(*arguments)

    def work():
        with tempfile.TemporaryDirectory() as folder:
            os.environ["NUMBA_CACHE_DIR"] = os.environ["PDEKERN_CACHE"] = folder
            run()

    return work


def starting(problems, folder):
    tracer, path = problems["tracer"], folder / "tracer.csv"
    pd.DataFrame(tracer.table).to_csv(path, index=False)
    fit = "-m", "pdekern", "fit", tracer.text, path
    contenders = {
        "importing NumPy, SciPy, Numba and pandas": partial(
            command, "-c", "import numpy, scipy, numba, pandas"
        ),
        "`pdekern --help`": partial(command, "-m", "pdekern", "--help"),
        "`pdekern fit`, the tracer": partial(command, *fit),
        "the same, first after installing": partial(after_installing, *fit),
    }
    yield Contest("A whole process", contenders)
