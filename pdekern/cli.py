"""The command line. Heavy imports wait until a command needs them."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import pdekern
from pdekern.errors import DataError, Error, FitError

app = typer.Typer(
    help="Compile a PDE to Gaussian-process kernels, and fit measurements with them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A .pde file, or the model's text.")]
KernelOption = Annotated[str | None, typer.Option(help="se, matern32, matern52, matern72, ...")]


@app.command("compile")
def compile_command(
    model: ModelArgument,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Instead of standard output.")] = None,
    kernel: KernelOption = None,
    target: Annotated[str, typer.Option(help="What to generate.")] = "numba",
) -> None:
    """Generate a standalone module of covariance and physics-violation routines."""
    source = _model(model)
    if output and isinstance(source, Path) and output.resolve() == source.resolve():
        raise Error(f"{output} is the model itself. Choose another name for the output.")
    compiled = pdekern.compile(source, kernel)
    if output:
        compiled.write(output, target)
    else:
        sys.stdout.buffer.write(compiled.emit(target).encode())


@app.command()
def explain(
    model: ModelArgument,
    latex: Annotated[bool, typer.Option("--latex", help="Print LaTeX instead of text.")] = False,
    kernel: KernelOption = None,
) -> None:
    """Show the operators, the augmented system and the kernel formulas."""
    print(pdekern.compile(_model(model), kernel).explain(latex), end="")


@app.command()
def fit(
    model: ModelArgument,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A CSV, TSV or Excel file.")],
    method: Annotated[str, typer.Option(help="The method of inference.")] = "auto",
    kernel: KernelOption = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="u=NAME", help="Read u from the column NAME. 'NAME=' ignores NAME."),
    ] = None,
    seed: int = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    inputs: Annotated[str | None, typer.Option("--input", hidden=True)] = None,
    by: Annotated[str | None, typer.Option(hidden=True)] = None,
    output: Annotated[str | None, typer.Option("-o", hidden=True)] = None,
    report: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Estimate a model's parameters from a table of measurements."""
    for option, value in {"--input": inputs, "--by": by, "-o": output, "--report": report}.items():
        if value is not None:
            raise Error(f"the option {option} of 'fit' is not supported yet.")
    with _progress() as progress:
        result = pdekern.fit(
            _model(model),
            data,
            method,
            seed,
            kernel=kernel,
            columns=_pairs("--column", column),
            progress=progress,
        )
    print(json.dumps(result.as_dict(), indent=2) if as_json else result.summary())
    for notice in result.warnings:
        print(f"warning ({notice.code}): {notice.message}", file=sys.stderr)


@app.command()
def simulate(
    model: ModelArgument,
    points: Annotated[
        Path, typer.Argument(metavar="POINTS", help="A table with a column for each coordinate.")
    ],
    values: Annotated[
        list[str] | None, typer.Option("--set", metavar="D=0.1", help="A parameter's value.")
    ] = None,
) -> None:
    """Solve a model whose conditions are complete, and print it at the points as CSV."""
    print(pdekern.simulate(_model(model), _pairs("--set", values), points).to_csv(index=False), end="")


def _model(argument: str) -> str | Path:
    """Every model holds '=', so an argument without one can only be a file's name."""
    return (
        Path(argument)
        if os.path.isfile(argument) or argument.endswith(".pde") and "=" not in argument
        else argument
    )


def _pairs(option: str, items: list[str] | None) -> dict[str, str]:
    for item in items or []:
        if "=" not in item:
            raise DataError(f"{option} {item}: write it as NAME=VALUE.")
    return {name.strip(): value for name, _, value in (item.partition("=") for item in items or [])}


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal, and plain lines in a log."""
    if sys.stderr.isatty():
        from rich.console import Console

        with Console(stderr=True, markup=False).status("starting") as status:
            yield status.update
    else:
        yield lambda message: print(f"{message} ...", file=sys.stderr, flush=True)


def main() -> None:
    try:
        app()
    except Error as error:
        print(error if isinstance(error, pdekern.ModelError) else f"error: {error}", file=sys.stderr)
        sys.exit(3 if isinstance(error, FitError) else 2)
