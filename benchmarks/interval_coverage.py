"""How often the 95% intervals hold the truth, and how often equal models are called different.

Prints the figures behind docs/results.md. The peer is the plain percentile bootstrap on the
same resamples.
"""

import argparse
import sys
from pathlib import Path

import polars as pl

sys.path.insert(0, str(Path(__file__).parents[1]))

from supmimic._util.progress import track
from supmimic.runs import scores
from tests.stats.known_truth import (
    chosen_truth,
    reasoning_study,
    reasoning_truth,
    study,
    true_values,
)
from tests.stats.synthetic import Model

SKILLS = {"middling": 1.0, "near-1": 4.5, "near-0": -4.0}
SIZES = ["5:100", "20:400", "200:4000", "50:100"]
REASONING_METRICS = [
    "balanced_score",
    *("differential_order", "acc_differential", "pdra_differential"),
    *("acc_comparison", "pdra_comparison", "comparison_position_bias"),
]
# For each diagnosis's 80 core items. Draws from these many give 8 and 1.3 items a patient asked.
SHARED_PATIENTS, STRICT_PATIENTS = 10, 145


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=SIZES, metavar="DIAGNOSES:PATIENTS")
    parser.add_argument("--scores", nargs="+", default=list(SKILLS), choices=SKILLS)
    parser.add_argument("--studies", type=int, default=200, help="for each row, of two models each")
    parser.add_argument("--truth-diagnoses", type=int, default=20_000)
    parser.add_argument("--headline", action="store_true", help="only the summary scores' parts")
    parser.add_argument(
        "--reasoning",
        nargs="+",
        type=int,
        metavar="DIAGNOSES",
        help="the table for shared patients and the tasks of `reasoning`: ten models a study",
    )
    parser.add_argument("--chosen", action="store_true", help="the same diagnoses in every study")
    options = parser.parse_args()
    if options.reasoning:
        print_reasoning(options.reasoning, options.studies, options.truth_diagnoses)
        return

    estimates = scores.answer_estimates if options.headline else scores.estimates
    for name in options.scores:
        model = Model(skill=SKILLS[name], chosen=options.chosen)
        truth = {} if model.chosen else true_values(options.truth_diagnoses, model)
        for size in options.sizes:
            diagnoses, patients = map(int, size.split(":"))
            if model.chosen:
                truth = chosen_truth(diagnoses, model)
            studies = []
            with track(f"Scores {name}, {diagnoses} diagnoses", options.studies) as advance:
                for seed in range(options.studies):
                    studies.append(study(seed, truth, diagnoses, patients, estimates, model))
                    advance(1)
            design = f"{truth['balanced_score']:.2f} | {diagnoses} | {patients:,}"
            print(f"| {design} | {figures(pl.concat(studies))} |", flush=True)


def print_reasoning(sizes: list[int], studies: int, truth_diagnoses: int) -> None:
    """Widths are held against those with patients as seldom shared as under `strict`."""
    truth = reasoning_truth(truth_diagnoses)

    def means(diagnoses: int, patients_each: int, count: int) -> pl.DataFrame:
        design = truth, diagnoses, diagnoses * patients_each, REASONING_METRICS
        found = pl.concat(reasoning_study(seed, *design) for seed in range(count))
        return found.group_by("metric", maintain_order=True).mean()

    for diagnoses in sizes:
        shared = means(diagnoses, SHARED_PATIENTS, studies)
        strict = means(diagnoses, STRICT_PATIENTS, -(-studies // 5))
        for (name, covered, width, different), narrow in zip(
            shared.rows(), strict["width"], strict=True
        ):
            print(
                f"| {diagnoses} | `{name}` | {truth[name]:.2f} | {covered:.1%} | {different:.1%} | "
                f"{width:.3f} | {width / narrow:.2f} |",
                flush=True,
            )


def figures(studies: pl.DataFrame) -> str:
    """Covered: `balanced_score`, all metrics, all by the peer. Then called different: all."""
    shares = studies.group_by("metric").mean()
    covered = shares["covered"].to_numpy()
    return (
        f"{shares.filter(metric='balanced_score')['covered'].item():.1%} | "
        f"{covered.mean():.1%} ({covered.min():.0%} to {covered.max():.0%}) | "
        f"{shares['percentile'].to_numpy().mean():.1%} | "
        f"{shares['called_different'].to_numpy().mean():.1%}"
    )


if __name__ == "__main__":
    main()
