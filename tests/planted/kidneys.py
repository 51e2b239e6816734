"""A ward whose kidneys fail in the afternoon, and models that read its prompts in known ways."""

import re

import numpy as np

import supmimic
from tests.sources.mimic.records import Records, chart, code, lab, output

CREATININE, BUN, SODIUM, HEART_RATE, FOLEY = 50912, 51006, 50983, 220045, 226559


def build(folder):
    """Every second patient has acute kidney failure, and nothing shows it before hour 12."""
    records, random = Records(), np.random.default_rng(0)
    for number in range(40):
        sick, base = number % 2, round(random.uniform(0.6, 1.2), 1)
        rows = [lab(CREATININE, 1, base), lab(CREATININE, 12, base + 2 * sick + 0.1)]
        rows += [lab(BUN, 1, 15), lab(BUN, 12, 16 + 40 * sick)]
        rows += [lab(SODIUM, 1, int(random.integers(135, 145)))]
        rows += [chart(HEART_RATE, hour, int(random.integers(60, 110))) for hour in (1, 8)]
        rows += [output(FOLEY, 5, 200), output(FOLEY, 20, 1500 - 1400 * sick)]
        records.patient(*rows, *[code("N179", 10)] * sick)
    settings = {"diagnoses.min_positives": 2, "ranking.trees": 10, "tasks": "ba"}
    settings |= {"pairs.per_task": 20}
    source = records.write(folder / "source")
    return supmimic.build(source, folder / "bench", protocol="demo", overrides=settings)


def numbers(prompt, name):
    """Those of a line of the table or the timeline. In both, the first is the first reading."""
    line = re.search(rf"^{name}(?: \(.*?\))?: (.*)", prompt, re.MULTILINE)
    without_hours = re.sub(r"\[.*?\]", "", line[1]) if line else ""
    return list(map(float, re.findall(r"[\d.]+", without_hours)))


def above(values, limit, scale):
    """0.5 without a value."""
    return float(1 / (1 + np.exp((limit - max(values)) / scale))) if values else 0.5


def only_creatinine(prompts):
    return [above(numbers(prompt, "Creatinine"), 1.8, 0.3) for prompt in prompts]


def follows_the_rule(prompts, readings=slice(None)):
    def p_yes(prompt):
        urine = [-total for total in numbers(prompt, "Urine output")[-1:]]
        labs = {"Creatinine": (1.8, 0.3), "BUN": (30, 5)}
        parts = [above(numbers(prompt, name)[readings], *each) for name, each in labs.items()]
        return (sum(parts) + above(urine, -800, 100) * (readings.stop is None)) / 3

    return list(map(p_yes, prompts))


def only_the_first_reading(prompts):
    return follows_the_rule(prompts, slice(1))
