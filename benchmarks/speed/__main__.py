"""Every job beside its rivals, in one run.

python benchmarks/speed [--data FOLDER] [--fenics PYTHON] [--feature NAME] [--write] [section ...]

It needs Linux and the 'bench' extra. FOLDER holds the public sets 'tracer_sand_step' and 'lynx_hare', each
as <name>/data.csv. Without it the tracer is simulated and the lynx are left out. PYTHON is an interpreter
that imports dolfin and hippylib. Without it hIPPYlib is left out.
"""

import argparse
import re
import sys
import tempfile
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[1:1] = [str(ROOT / "benchmarks"), str(ROOT / "tests")]


def main():
    import contest
    import features
    import fits
    import kernels
    import methods
    import pandas as pd
    import posteriors
    import scale
    import shapes
    import soil_water
    import unknown_maps
    from problems import PROBLEMS

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*")
    parser.add_argument("--data", type=Path, metavar="FOLDER")
    parser.add_argument("--fenics", type=Path, metavar="PYTHON")
    parser.add_argument(
        "--feature", action="append", choices=features.JOBS, metavar="NAME", help="only this row"
    )
    parser.add_argument("--write", action="store_true", help="put the tables in docs/speed.md")
    arguments = parser.parse_args()
    sections = {
        "fit": contest.table(fits.default_fits),
        "sample": contest.table(partial(posteriors.posteriors, data=arguments.data)),
        "predict": contest.table(fits.predictions),
        "simulate": contest.table(fits.simulations),
        "soil": contest.table(soil_water.simulations),
        "soil-fit": contest.table(soil_water.fits),
        "shapes": contest.table(shapes.scalar_fits),
        "map": contest.table(partial(unknown_maps.permeability, python=arguments.fenics)),
        "poisson": contest.table(unknown_maps.inverse_poisson),
        "methods": contest.table(methods.methods),
        "rows": contest.table(scale.long_tables),
        "many": contest.table(scale.many_fits),
        "files": contest.table(scale.files),
        "start": contest.table(scale.starting),
        "module": contest.table(kernels.modules),
        "covariance": kernels.blocks,
        "product": kernels.products,
        "features": partial(features.table, names=arguments.feature),
    }
    for name in set(arguments.sections) - set(sections):
        parser.error(f"there is no section '{name}'. Choose from: {', '.join(sections)}.")
    if arguments.feature and arguments.write:
        parser.error("--write replaces a whole table, so leave --feature out.")
    problems = {name: problem.simulated() for name, problem in PROBLEMS.items()}
    if arguments.data:
        measured = pd.read_csv(arguments.data / "tracer_sand_step" / "data.csv")
        problems["tracer"] = problems["tracer"].measured(measured)
    for name in arguments.sections or (["features"] if arguments.feature else sections):
        lines = []
        with tempfile.TemporaryDirectory() as folder:
            for row in sections[name](problems, Path(folder)):
                lines.append(
                    f"| {' | '.join(map(str, row))} |" + ("\n" + "|---" * len(row) + "|") * (not lines)
                )
                print(lines[-1], flush=True)
        print()
        if arguments.write:
            page, mark = ROOT / "docs" / "speed.md", f"<!-- {name} -->\n"
            before, after = page.read_text().split(mark)
            page.write_text(before + mark + "\n".join(lines) + "\n" + re.sub(r"^(\|.*\n)*", "", after))


if __name__ == "__main__":
    main()
