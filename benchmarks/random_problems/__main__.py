"""Fit random, well-posed problems with default settings, and judge the answers.

    python benchmarks/random_problems [--first SEED] [--seeds N] [--verbose] [FAMILY or ROUND ...]

A seed draws the true parameters, the record, the noise, whether the conditions are given and how the
parameters are declared. It counts only if the Cramer-Rao bound fixes every parameter to 15%.

    right    the 99.9% intervals hold the truth, and the 95% ones are at most 3 times as wide as the
             bound's: 30 times without conditions or with an unknown function, and any width where two
             solutions are exact
    vague    they hold the truth but are wider, or an unknown function's error is over its family's limit
    wrong    an interval misses, the fitted noise is over 3 times the truth, or an unknown function's
             95% band holds under 80% of the curve or is over 5 sd from it somewhere
    refused  pdekern.Error
    crashed  any other exception
    slow     over 60 s

To study one case, with this folder on the path:

    from trials import draw
    case = draw("pendulum", 0)
    fit = pdekern.fit(case.model, case.table, inputs=case.inputs)  # compare with case.truth
"""

import argparse
import time
from collections import Counter

from trials import VERDICTS, Family, Outcome, draw, families, judge, rounds


def choose(names: list[str]) -> list[Family]:
    """The named families and those of the named rounds, each once; all of them if none is named."""
    groups = rounds() | {name: [family] for name, family in families().items()}
    chosen = {family.name: family for name in names or rounds() for family in groups[name]}
    return list(chosen.values())


def tally(outcomes: list[Outcome], seconds: float) -> str:
    """The last line of the report."""
    counts = Counter(outcome.verdict for outcome in outcomes)
    parts = [f"{len(outcomes)} fits: " + ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS)]
    covered = [hit for outcome in outcomes for hit in outcome.covered]
    if covered:
        parts.append(f"95% intervals cover {sum(covered) / len(covered):.1%} of {len(covered)}")
    misfits = sum("misfit" in outcome.warnings for outcome in outcomes)
    parts += [f"misfit in {misfits / len(outcomes):.1%} of fits", f"{seconds:.0f} s"]
    return "; ".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="random_problems", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="FAMILY or ROUND", help="default: every round")
    parser.add_argument("--first", type=int, default=0, metavar="SEED", help="the first seed (default 0)")
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="seeds for each family (default 3)")
    parser.add_argument("--verbose", action="store_true", help="print the fits that are right too")
    options = parser.parse_args()
    if options.first < 0 or options.seeds < 1:
        parser.error("--first must be at least 0, and --seeds at least 1")
    known = [*rounds(), *families()]
    for name in options.names:
        if name not in known:
            parser.error(f"no family or round is called {name!r}; choose from {', '.join(known)}")

    start = time.perf_counter()
    outcomes = []
    for family in choose(options.names):
        for seed in range(options.first, options.first + options.seeds):
            case = draw(family, seed)
            outcome = judge(case)
            outcomes.append(outcome)
            if options.verbose or outcome.verdict != "right":
                print(
                    f"{outcome.verdict:8}{family.name}, seed {seed} | {case.description} | {outcome.found}"
                    f" | warnings: {', '.join(outcome.warnings) or 'none'} | {outcome.seconds:.1f} s",
                    flush=True,
                )
    print(tally(outcomes, time.perf_counter() - start))


if __name__ == "__main__":
    main()
