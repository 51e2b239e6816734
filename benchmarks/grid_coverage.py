"""How often the grid's intervals hold the truth, and equal models are called different.

Its figures are in docs/results.md. The truth is the mean over all studies of a row. The peer is
the half-width that their spread shows to be needed.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.stats.grids import World

DESIGNS = ["6:10:1", "12:3:1", "40:2:1", "40:10:1", "12:10:6", "12:10:0"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", default=DESIGNS, metavar="DIAGNOSES:EACH:SKILL")
    parser.add_argument("--studies", type=int, default=500, help="for each row, of two models each")
    options = parser.parse_args()
    for design in options.designs:
        diagnoses, each, skill = map(int, design.split(":"))
        found = World(diagnoses, skill).coverage(each, options.studies)
        shares = (" / ".join(f"{s:.1%}" for s in found[n]) for n in ("covered", "called_different"))
        widths = " / ".join(f"{ratio:.2f}" for ratio in found["half_width"] / found["needed"])
        cells = [diagnoses, each, f"{found['truth'][0]:.2f}", *shares, widths]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
