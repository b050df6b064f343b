"""The command line. Heavy imports wait until a command needs them."""

import gc
import io
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import pdekern
from pdekern.console import check_outputs, json_rows, model_of, pairs, print_csv, progress_line, warn
from pdekern.errors import DataError, Error, FitError
from pdekern.files import expanded, refuse_overwriting
from pdekern.gallery import EXAMPLES

app = typer.Typer(
    help="Compile a PDE to Gaussian-process kernels, and fit measurements with them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A .pde file, or the model's text.")]
FitArgument = Annotated[Path, typer.Argument(metavar="FILE.fit", help="A fit saved with 'fit -o'.")]
DataArgument = Annotated[
    Path, typer.Argument(metavar="DATA", help="A CSV, TSV, Excel, NetCDF or Parquet file.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Saving = Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE.fit", help="Save the fit.")]
Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a report.")]
Points = Annotated[Path, typer.Argument(metavar="POINTS", help="A table with a column for each coordinate.")]
Kernel = Annotated[
    str | None, typer.Option(help="se, matern52, ..., exact, or as in 'se(t)*periodic(x) + rq(t, x)'.")
]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="f=FILE", help="An input's table, or a shape's corners or GeoJSON."),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="u=NAME",
        help="Read u from the column NAME. 'u=#3' takes the third. 'NAME=' ignores NAME.",
    ),
]
DateFormat = Annotated[
    str | None, typer.Option(metavar="FORMAT", help="How dates are written: '%d/%m/%y %H:%M'.")
]
TableChoice = Annotated[
    str | None, typer.Option(metavar="NUMBER|SHEET", help="Which of a file's tables, from 1, or which sheet.")
]


@app.command("compile")
def compile_command(
    model: ModelArgument,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Instead of standard output.")] = None,
    kernel: Kernel = None,
    target: Annotated[str, typer.Option(help="numba, c, array or cuda.")] = "numba",
) -> None:
    """Generate standalone covariance and physics-violation routines."""
    check_outputs([output], [model])
    compiled = pdekern.compile(model_of(model), kernel)
    if output:
        compiled.write(output, target)
    else:
        sys.stdout.buffer.write(compiled.emit(target).encode())


@app.command()
def explain(
    model: ModelArgument,
    latex: Annotated[bool, typer.Option("--latex", help="Print LaTeX instead of text.")] = False,
    kernel: Kernel = None,
) -> None:
    """Show the operators, the augmented system and the kernel formulas."""
    print(pdekern.compile(model_of(model), kernel).explain(latex), end="")


@app.command()
def fit(
    model: ModelArgument,
    data: DataArgument,
    method: Annotated[str, typer.Option(help="auto, mle, pmle, mcmc, pigpi or two-stage.")] = "auto",
    solver: Annotated[
        str | None, typer.Option(help="spline, elements, ordinary or kernel. By default it suits the model.")
    ] = None,
    kernel: Kernel = None,
    inputs: Inputs = None,
    column: Columns = None,
    date_format: DateFormat = None,
    table: TableChoice = None,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Fit each value of it alone, and print CSV.")
    ] = None,
    seed: int = 0,
    starts: Annotated[int | None, typer.Option(help="How many starts to try.")] = None,
    weight: Annotated[float | None, typer.Option(help="For pmle.")] = None,
    as_json: AsJson = False,
    output: Saving = None,
    report: Report = None,
) -> None:
    """Estimate a model's parameters from a table of measurements."""
    tables = pairs("--input", inputs)
    check_outputs([output, report], [model, data, *tables.values()])
    if by == "":
        raise DataError("--by needs the name of a column.")
    if by and (output or report):
        raise Error("--by prints one table for many fits, so it takes neither -o nor --report.")
    options: dict[str, Any] = {
        "method": method,
        "seed": seed,
        "solver": solver,
        "kernel": kernel,
        "inputs": tables,
    }
    options |= {"columns": pairs("--column", column), "starts": starts, "weight": weight}
    options |= {"date_format": date_format, "table": table}
    if by:
        with progress_line() as progress:
            rows = pdekern.fit_many(model_of(model), data, by, progress=progress, **options)
        if as_json:
            print(json_rows(rows))
        else:
            print_csv(rows)
        if all(rows["error"]):
            raise FitError("no group could be fitted. The causes are in the table.")
        return
    with progress_line() as progress:
        result = pdekern.fit(model_of(model), data, progress=progress, **options)
    _show(result, as_json, output, report)


def _show(result: "pdekern.Fit", as_json: bool, output: Path | None, report: Path | None) -> None:
    print(json.dumps(result.as_dict(), indent=2) if as_json else result.summary())
    warn(result.warnings)
    if output:
        result.save(output)
    if report:
        result.report(report)


@app.command()
def compare(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help="Two or more .pde files or texts.")],
    data: DataArgument,
    solver: Annotated[str | None, typer.Option(help="spline, elements or kernel, for them all.")] = None,
    inputs: Inputs = None,
    column: Columns = None,
    date_format: DateFormat = None,
    table: TableChoice = None,
    seed: int = 0,
    jobs: Annotated[int, typer.Option(help="Workers, or -1 for one on each core.")] = -1,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of CSV.")] = False,
    plot: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Draw the comparison.")] = None,
) -> None:
    """Fit rival models to one table, and print the probability of each as CSV."""
    tables = pairs("--input", inputs)
    check_outputs([plot], [*models, data, *tables.values()])
    options: dict[str, Any] = {"solver": solver, "inputs": tables, "columns": pairs("--column", column)}
    options |= {"date_format": date_format, "table": table}
    with progress_line() as progress:
        rows = pdekern.compare(
            list(map(model_of, models)), data, seed, jobs=jobs, progress=progress, **options
        )
    if as_json:
        print(json_rows(rows.astype({"parameters": float}).reset_index()))
    else:
        print_csv(rows.reset_index())
    if all(rows["error"]):
        raise FitError("no model could be fitted. The causes are in the table.")
    if "misfit" in rows["warnings"].iloc[0]:
        print("warning (misfit): even the best of these models does not describe the data.", file=sys.stderr)
    if plot:
        from pdekern.plots.choices import write_comparison

        write_comparison(rows, plot)


@app.command()
def discover(
    data: DataArgument,
    of: Annotated[
        list[str] | None, typer.Argument(metavar="[FIELD]...", help="u by default. u_tt asks for that.")
    ] = None,
    order: Annotated[
        int | None, typer.Option(help="The highest derivative in space: 4, or 2 in a plane.")
    ] = None,
    degree: Annotated[int, typer.Option(help="The highest power of the field that multiplies one.")] = 2,
    term: Annotated[list[str] | None, typer.Option(metavar="'sin(u)'", help="A further candidate.")] = None,
    given: Annotated[str, typer.Option(metavar="TEXT", help="Known statements, such as conditions.")] = "",
    coordinate: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Time, then space. By default t, x, y or z.")
    ] = None,
    inputs: Inputs = None,
    column: Columns = None,
    date_format: DateFormat = None,
    table: TableChoice = None,
    seed: int = 0,
    as_json: AsJson = False,
    output: Saving = None,
    report: Report = None,
) -> None:
    """Find the equation that a table obeys, among a library of terms."""
    tables = pairs("--input", inputs)
    check_outputs([output, report], [data, *tables.values()])
    options: dict[str, Any] = {"terms": term or (), "given": given, "coordinates": coordinate, "seed": seed}
    options |= {"inputs": tables, "columns": pairs("--column", column), "date_format": date_format}
    with progress_line() as progress:
        result = pdekern.discover(data, of or "u", order, degree, table=table, progress=progress, **options)
    _show(result, as_json, output, report)


@app.command()
def predict(
    saved: FitArgument,
    points: Points,
    of: Annotated[
        str | None, typer.Option(metavar="NAME", help="A field, a derivative, a let or a function.")
    ] = None,
    run: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Which run, if the points do not say.")
    ] = None,
    column: Columns = None,
    date_format: DateFormat = None,
    table: TableChoice = None,
) -> None:
    """Print the fitted field and its standard deviation at the points, as CSV."""
    options: dict[str, Any] = {
        "columns": pairs("--column", column),
        "date_format": date_format,
        "table": table,
    }
    print_csv(pdekern.load(saved).predict_table(points, of, run, **options))


@app.command()
def sample(
    saved: FitArgument,
    draws: int = 1000,
    chains: int = 4,
    seed: int = 0,
    points: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to draw unknown functions. By default a grid.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE.nc", help="Save the draws for ArviZ.")
    ] = None,
) -> None:
    """Draw from the posterior of a saved fit, and print a summary."""
    check_outputs([output], [saved, points or saved])
    result = pdekern.load(saved)
    if output:
        from pdekern.posterior import require_netcdf

        refuse_overwriting(output, result.reading.sources)
        require_netcdf()
    with progress_line() as progress:
        posterior = result.sample(draws, chains, seed, points=points, progress=progress)
    print(posterior.summary())
    warn(posterior.warnings)
    if output:
        posterior.save(output)


@app.command()
def simulate(
    model: ModelArgument,
    points: Points,
    values: Annotated[
        list[str] | None, typer.Option("--set", metavar="D=0.1", help="A parameter's value.")
    ] = None,
    inputs: Inputs = None,
    column: Columns = None,
    date_format: DateFormat = None,
    table: TableChoice = None,
) -> None:
    """Solve a model whose conditions are complete, and print it at the points as CSV."""
    options: dict[str, Any] = {
        "columns": pairs("--column", column),
        "date_format": date_format,
        "table": table,
    }
    params, tables = pairs("--set", values), pairs("--input", inputs)
    with progress_line(quiet=True) as progress:
        rows = pdekern.simulate(model_of(model), params, points, tables, progress=progress, **options)
    print_csv(rows)


@app.command()
def design(
    model: Annotated[
        str, typer.Argument(metavar="MODEL|FILE.fit", help="A model, or a saved fit to add to.")
    ],
    candidates: Annotated[
        Path, typer.Argument(metavar="CANDIDATES", help="A row for each possible reading.")
    ],
    count: Annotated[
        int | None, typer.Option("-n", "--count", help="How many to choose. By default all.")
    ] = None,
    values: Annotated[
        list[str] | None, typer.Option("--set", metavar="D=0.1", help="A parameter's likely value.")
    ] = None,
    noise: Annotated[
        list[str] | None, typer.Option(metavar="u=0.01", help="What is measured, and its sd.")
    ] = None,
    by: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Choose whole sensors.")] = None,
    of: Annotated[list[str] | None, typer.Option(metavar="NAME", help="An unknown that matters.")] = None,
    inputs: Inputs = None,
    column: Columns = None,
    date_format: DateFormat = None,
    table: TableChoice = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Draw the plan.")] = None,
) -> None:
    """Choose where to measure. Prints the rows as CSV, and the sds to expect on standard error."""
    tables, saved = pairs("--input", inputs), model.endswith(".fit")
    check_outputs([plot], [model, candidates, *tables.values()])
    if saved and values:
        raise DataError("a saved fit has its own estimates, so leave --set out.")
    if plot and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise DataError(f"cannot draw {plot}: end its name in .png, .pdf or .svg.")
    options: dict[str, Any] = {"by": by, "of": of, "inputs": tables, "columns": pairs("--column", column)}
    options |= {"date_format": date_format, "table": table, "noise": pairs("--noise", noise)}
    with progress_line(quiet=True) as options["progress"]:
        if saved:
            plan = pdekern.load(model).design(candidates, count, **options)
        else:
            plan = pdekern.design(model_of(model), pairs("--set", values), candidates, count, **options)
    print_csv(plan.points)
    print(plan.summary(), file=sys.stderr)
    warn(plan.warnings)
    if plot:
        from pdekern.plots.plans import plot_plan

        plot_plan(plan, managed=False).savefig(expanded(plot))


@app.command()
def gallery(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help=f"{', '.join(EXAMPLES)}. By default all.")
    ] = None,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FOLDER")] = Path("pdekern-gallery"),
) -> None:
    """Run worked examples, and write each one's model, table, script and picture."""
    from pdekern.gallery.runner import run

    run(names or EXAMPLES, output)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name must not crash a terminal that cannot show it
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(50_000)  # or a sixth of a short run goes on searching the libraries for garbage
    try:
        app()
    except Error as error:
        print(error if isinstance(error, pdekern.ModelError) else f"error: {error}", file=sys.stderr)
        sys.exit(3 if isinstance(error, FitError) else 2)
    finally:
        gc.freeze()  # and as much again at exit
