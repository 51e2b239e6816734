"""Readers of findings whose fault is known. Each gives the probability of yes for a prompt."""

import random

from tests.tasks.rules import FIRST, RULES, Record, gap, rule_for, shows

# What a reader goes by who leaves out the value that corrects.
UNCORRECTED = {
    "anion gap (without potassium)": lambda r: [gap(r) > 12],
    "first sodium": lambda r: [r("Sodium") < 135],
    "total calcium": lambda r: [r("Calcium") < 8.5],
    "Winter": lambda r: [r("PaCO2") > 45],
    "delta ratio": lambda r: [gap(r) > 18],
    "FiO2 that earn 2": lambda r: [r("PaO2") < 80],
}


class FirstReadings(Record):
    only_first = True

    def __call__(self, name, statistic=None):
        return super().__call__(name, FIRST)


def follows_the_rule(prompt):
    return 0.9 if shows(prompt) else 0.1


def ignores_the_second_value(prompt):
    first_part, *_ = rule_for(prompt, RULES | UNCORRECTED)(Record(prompt, FIRST))
    return 0.9 if first_part else 0.1


def reads_the_first_reading(prompt):
    return 0.9 if shows(prompt, FIRST, FirstReadings) else 0.1


def coin(prompt, seed=0):
    return random.Random(f"{seed} {prompt}").random()
