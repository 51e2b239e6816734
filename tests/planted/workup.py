"""An imported table in which each diagnosis has one sign, and models that work its patients up.

Kidney failure has a high creatinine and hyponatremia a low sodium, both under Chemistry.
Thrombocytopenia has low platelets, under Blood count. Migraine has no sign.
"""

import re

import numpy as np
import polars as pl

import supmimic
from tests.servers import Completion, prompt_of

KIDNEY, SODIUM, PLATELETS, NO_SIGN = TITLES = "Kidneys", "Salt", "Bleeding", "Migraine"
CHEMISTRY, BLOOD, TOXICOLOGY = MENU = [
    f"Order: {name}" for name in ("Chemistry", "Blood count", "Toxicology")
]
GROUPS = {
    "admission_age": "Patient",
    "heart_rate": "Vital signs",
    "creatinine": "Chemistry",
    "sodium": "Chemistry",
    "platelets": "Blood count",
    "ethanol": "Toxicology",  # measured in every tenth patient of each diagnosis
    "sofa": "Scores",  # rests on Chemistry and Blood count
}
SETTINGS = {"tasks": "choice,workup", "diagnoses.min_positives": 10, "ranking.trees": 10}


def write_clinic(folder, groups=GROUPS, **settings):
    random, stays = np.random.default_rng(0), np.arange(160)
    has = stays % 4

    def around(usual, place=None, abnormal=0):
        return (np.where(has == place, abnormal, usual) * random.uniform(0.99, 1.01, 160)).round(2)

    values = {
        "admission_age": around(60),
        "heart_rate": around(80),
        "creatinine": around(1, 0, 5),
        "sodium": around(140, 1, 120),
        "platelets": around(250, 2, 40),
        "ethanol": pl.Series(np.where(stays // 4 % 10, np.nan, around(30)), nan_to_null=True),
        "sofa": around(7),
    }
    names = {name: name.replace("_", " ").capitalize() for name in groups}
    tables = {
        "features": {"stay_id": stays} | values,
        "labels": {"stay_id": stays, "diagnosis": [TITLES[each] for each in has]},
        "columns": {"feature": [*groups], "group": groups.values(), "display": names.values()},
    }
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        pl.DataFrame(table).write_csv(folder / f"{name}.csv")
    return supmimic.import_benchmark(
        folder / "features.csv",
        folder / "bench",
        labels=folder / "labels.csv",
        columns=folder / "columns.csv",
        data_class="simulated",
        overrides=SETTINGS | {"pairs.per_task": 8} | settings,
    )


def reading(choose):
    """A server's script from a function of the values shown so far, and of the choices."""

    def script(body):
        listed = re.findall(r"^([A-T])\. (.+)$", body["messages"][-1]["content"], re.MULTILINE)
        letters = {choice: letter for letter, choice in listed}
        shown = re.findall(r"^([\w ]+): ([\d.]+)", prompt_of(body), re.MULTILINE)
        choice = choose({name: float(value) for name, value in shown}, list(letters))
        letter = letters.get(choice, choice)
        if body.get("logprobs"):
            return Completion(letter, {letter: 1.0}, "length")
        return {"rationale": f"So: {choice}.", "answer": letter, "probability": 0.9}

    return script


def by_signs(values):
    signs = {
        KIDNEY: values.get("Creatinine", 1) > 3,
        SODIUM: values.get("Sodium", 140) < 130,
        PLATELETS: values.get("Platelets", 250) < 100,
    }
    return next((title for title, is_there in signs.items() if is_there), NO_SIGN)


def first_offered(wanted, choices):
    return next((each for each in wanted if each in choices), None)


@reading
def follows_the_rule(values, choices):
    found = by_signs(values)
    return (found == NO_SIGN and first_offered([CHEMISTRY, BLOOD], choices)) or found


@reading
def reads_only_creatinine(values, choices):
    return CHEMISTRY if CHEMISTRY in choices else by_signs({"Creatinine": values["Creatinine"]})


@reading
def stops_after_chemistry(values, choices):
    return first_offered([CHEMISTRY], choices) or by_signs(values)


@reading
def decides_at_once(values, choices):
    return by_signs(values)


@reading
def orders_everything(values, choices):
    return first_offered(MENU[::-1], choices) or by_signs(values)


@reading
def never_decides(values, choices):
    return first_offered([BLOOD], choices) or "Well"


@reading
def guesses(values, choices):
    return choices[0]
