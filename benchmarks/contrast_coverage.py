"""Coverage of the intervals of `contrast_order`, and the level of its paired test.

Each finding has a difficulty, which sways a model by a part of its own too. Two cases share each
match of two findings. Two equally good models answer each study.
"""

import argparse

import numpy as np
import polars as pl
from scipy.special import expit

from supmimic.runs.scores import difference
from supmimic.stats.grading import grade
from supmimic.tasks.contrast import CONTRAST, ORDER

FINDINGS, MATCHES = 24, 48
LABELS = np.array([True, False, False, True])  # two findings in one record, then in the other


def draw(random: np.random.Generator, scale: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Findings by case and item, and two models' log-odds for them."""
    count = scale * FINDINGS
    first = np.resize(np.arange(count), scale * MATCHES)
    second = (first + random.integers(1, count, len(first))) % count
    asked = np.column_stack([first, second] * 2).repeat(2, axis=0)
    skill = 0.3 + random.normal(0, 0.5, count) + random.normal(0, 0.4, (2, count))
    return asked, (2 * LABELS - 1) * skill[:, asked] + random.normal(0, 0.7, (2, *asked.shape))


def study(seed: int, true: float) -> tuple[bool, bool]:
    asked, odds = draw(np.random.default_rng(seed))
    row = np.arange(asked.size)
    items = pl.DataFrame(
        {
            "item_id": row.astype(str),
            "task": CONTRAST.name,
            "diagnosis_id": asked.ravel().astype(str),
            "stay_id": row // 4,
            "label": np.resize(LABELS, asked.size),
            "pair_id": (row // 4).astype(str),
        }
    )
    answers = (
        items.select("item_id", repeat=0, answer=np.where(each > 0, "yes", "no"), p_yes=expit(each))
        for each in odds.reshape(2, -1)
    )
    first, second = (CONTRAST.probability_metrics(each)[ORDER] for each in grade(items, *answers))
    _, low, high = first.interval()
    return low <= true <= high, difference(first, second).p < 0.05


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=600)
    true = (draw(np.random.default_rng(0), 5000)[1] @ (2 * LABELS - 1) > 0).mean()
    seeds = range(1, parser.parse_args().studies + 1)
    covered, different = np.mean([study(seed, true) for seed in seeds], axis=0)
    print(f"| `{ORDER}` | {true:.2f} | {covered:.1%} | {different:.1%} |")
