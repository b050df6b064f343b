"""How often does `discover` find exactly the right terms, and how often is it wrong without a warning?

python benchmarks/discovery.py [--draws 10] [--noise 0.1] [--points 100 300] [part of a problem's name ...]
"""

import argparse
import time

import numpy as np
from discovery_problems import TUNED, UNSEEN

import pdekern


def outcome(case, table):
    try:
        found = pdekern.discover(table)
    except pdekern.FitError:
        return "refused"
    if {term for term, chance in found.inclusion.items() if chance > 0.5} == set(case.terms):
        return "exact"
    return "warned" if found.warnings else "wrong"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chosen", nargs="*", default=[""])
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--noise", type=float, default=0.1)
    parser.add_argument("--points", type=int, nargs="+", default=[100, 300, 1000])
    arguments = parser.parse_args()
    print("| Problem | Noise | Points | Exact | Warned | Refused | Wrong, with no warning | Seconds |")
    print("|---" * 8 + "|")
    for name, case in (TUNED | UNSEEN).items():
        for count in arguments.points if any(name.startswith(word) for word in arguments.chosen) else ():
            # The first hundred seeds served in development.
            tables = [case.scattered(count, arguments.noise, 100 + k) for k in range(arguments.draws)]
            began = time.process_time()
            found = np.array([outcome(case, table) for table in tables])
            counts = " | ".join(
                str(np.sum(found == word)) for word in ("exact", "warned", "refused", "wrong")
            )
            seconds = (time.process_time() - began) / len(tables)
            print(f"| {name} | {arguments.noise:.0%} | {count} | {counts} | {seconds:.0f} |", flush=True)
