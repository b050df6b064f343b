"""The tables of the pMLE paper and of the PIGPI slides, with ours beside them.

python benchmarks/papers.py
"""

import paper_pigpi
import paper_pmle


def main() -> None:
    for title, paper in (("pMLE", paper_pmle), ("PIGPI", paper_pigpi)):
        print(f"\n# {title}", flush=True)
        paper.main()


if __name__ == "__main__":
    main()
