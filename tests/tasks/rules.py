"""The second route to the labels: the usual criteria, read off the text of a prompt.

It shares no code and no number with pairs/findings.toml, and knows no margin.
"""

import re

FIRST, LAST, LOWEST, HIGHEST, MEAN = range(5)
KETONES = ["negative", "trace", "small", "moderate", "large"]


class Record:
    """`record("Sodium")` is one statistic of that line."""

    only_first = False

    def __init__(self, prompt, statistic):
        self.prompt, self.statistic = prompt, statistic

    def __call__(self, name, statistic=None):
        if re.search(rf"^Zero: (.*; )?{name}(;|$)", self.prompt, re.MULTILINE):
            return 0
        line = re.search(rf"^{name}: (.*)", self.prompt, re.MULTILINE)[1]
        if line in KETONES:
            return KETONES.index(line)
        values = [float(word) for word in line.split() if re.fullmatch(r"-?[\d.]+", word)]
        return (
            values[self.statistic if statistic is None else statistic] if values[1:] else values[0]
        )


class Findings(Record):
    """The same, from the style "findings". It has no mean."""

    def __call__(self, name, statistic=None):
        if name == "Norepinephrine" and "vasopressor rates: all zero" in self.prompt:
            return 0
        start = rf"(?:^|, |: ){name} "
        if name == "Urine ketones":
            return KETONES.index(re.search(rf"{start}(\w+)", self.prompt, re.I | re.M)[1])
        number = r"([\d.]+)"
        course = rf"{start}{number}(?:->{number})?(?: \((?:min {number})? ?(?:max {number})?\))?"
        texts = re.search(course, self.prompt, re.I | re.M).groups()
        values = [float(text) for text in texts if text]
        last = float(texts[1] or texts[0])
        chosen = self.statistic if statistic is None else statistic
        return (values[0], last, min(values), max(values))[chosen]


def gap(r):
    return r("Sodium") - r("Chloride") - r("Bicarbonate")


def corrected_gap(r):
    return round(gap(r) + 2.5 * (4 - r("Albumin")), 6)


def r_ratio(r):
    return (r("ALT") / 40) / (r("ALP") / 130)


def isth_score(r):
    prolonged = (r("INR") - 1) * 12  # seconds
    low_fibrinogen = "\nFibrinogen:" in r.prompt and r("Fibrinogen") < 100
    return (
        (r("Platelets") < 100) + (r("Platelets") < 50)
        + (prolonged >= 3) + (prolonged >= 6)
        + 2 * (r("D-dimer") > 500) + (r("D-dimer") > 5000)
        + low_fibrinogen
    )  # fmt: skip


def anemic(r):
    return r("Hemoglobin") < (12 if re.search(r"\b[Ss]ex:? F", r.prompt) else 13)


def lowest(r, name):
    return r(name, LOWEST)


def highest(r, name):
    return r(name, HIGHEST)


def rise(r):
    assert r.only_first or lowest(r, "Creatinine") < highest(r, "Creatinine"), "no course"
    return highest(r, "Creatinine") - r("Creatinine", FIRST)


def times_baseline(r):
    return highest(r, "Creatinine") / r("Creatinine", FIRST)


def at_some_time(r):
    """The record by its first readings, and by its last."""
    yield from (type(r)(r.prompt, each) for each in (FIRST, LAST))


def delta_ratio(r):
    first = next(at_some_time(r))
    return (gap(first) - 12) / (24 - first("Bicarbonate"))


def low_corrected_sodium(r):
    katz, hillier = (
        r("Sodium", FIRST) + each * (r("Glucose", FIRST) - 100) < 135 for each in (0.016, 0.024)
    )
    assert katz == hillier
    return katz


def acidemic(r):
    return lowest(r, "pH") < 7.35


def alkalemic(r):
    return highest(r, "pH") > 7.45


def low_bicarbonate(r):
    return lowest(r, "Bicarbonate") < 22


# By the words of the question. The first that match count. Each gives the parts that must all hold.
RULES = {
    "hyperkalemia": lambda r: [r("Potassium") > 5.5],
    "hypokalemia": lambda r: [r("Potassium") < 3.5],
    "hyponatremia": lambda r: [r("Sodium") < 135],
    "hypernatremia": lambda r: [r("Sodium") > 145],
    "hypoglycemia": lambda r: [lowest(r, "Glucose") < 70],
    "microcytic anemia": lambda r: [anemic(r), r("MCV") < 80],
    "macrocytic anemia": lambda r: [anemic(r), r("MCV") > 100],
    "anemia": lambda r: [anemic(r)],
    "thrombocytopenia": lambda r: [r("Platelets") < 150],
    "hyperlactatemia": lambda r: [r("Lactate") > 2],
    "fever": lambda r: [highest(r, "Temperature") >= 38.3],
    "ARDS": lambda r: [r("PaO2/FiO2") <= 200],
    "rhabdomyolysis": lambda r: [r("CK") > 1000],
    "platelet count that earns 2": lambda r: [lowest(r, "Platelets") < 100],
    "FiO2 that earn 2": lambda r: [r("PaO2") / (r("FiO2") / 100) < 300],
    "ketoacidosis": lambda r: [
        highest(r, "Glucose") > 250,
        lowest(r, "Bicarbonate") <= 18,
        lowest(r, "pH") <= 7.3,
        any(gap(then) > 10 for then in at_some_time(r)),
        r("Urine ketones") > 0,
    ],
    "high anion gap": lambda r: [
        any(corrected_gap(then) > 12 for then in at_some_time(r)),
        low_bicarbonate(r),
        acidemic(r),
    ],
    "anion gap is normal": lambda r: [corrected_gap(r) <= 12, low_bicarbonate(r), acidemic(r)],
    "acidemia with a low bicarbonate": lambda r: [acidemic(r), low_bicarbonate(r)],
    "lactic acidosis": lambda r: [highest(r, "Lactate") >= 5, acidemic(r)],
    "respiratory acidosis": lambda r: [acidemic(r), highest(r, "PaCO2") > 45],
    "respiratory alkalosis": lambda r: [alkalemic(r), lowest(r, "PaCO2") < 35],
    "with a high bicarbonate": lambda r: [alkalemic(r), highest(r, "Bicarbonate") > 26],
    "KDIGO stage 3": lambda r: [
        highest(r, "Creatinine") >= 4 or times_baseline(r) >= 3,
        rise(r) >= 0.3,
    ],
    "rise of creatinine": lambda r: [rise(r) >= 0.3 or times_baseline(r) >= 1.5],
    "fall of creatinine": lambda r: [r("Creatinine", FIRST) - lowest(r, "Creatinine") >= 0.3],
    "BUN to creatinine": lambda r: [r("BUN") > 20, r("BUN") / r("Creatinine") > 20],
    "pancytopenia": lambda r: [anemic(r), r("WBC") < 4, r("Platelets") < 150],
    "cholestatic": lambda r: [r("ALP") >= 260, r_ratio(r) <= 2, r("Bilirubin") > 1.2],
    "hepatocellular": lambda r: [r("ALT") >= 200, r_ratio(r) >= 5],
    "ISTH": lambda r: [isth_score(r) >= 5],
    "vasopressor": lambda r: [r("Norepinephrine") > 0, r("Lactate") > 2],
    "anion gap (without potassium)": lambda r: [corrected_gap(r) > 12],
    "first sodium": lambda r: [low_corrected_sodium(r)],
    "total calcium": lambda r: [r("Calcium") + 0.8 * (4 - r("Albumin")) < 8.5],
    "Winter": lambda r: [r("PaCO2", FIRST) > 1.5 * r("Bicarbonate", FIRST) + 8 + 2],
    "delta ratio": lambda r: [delta_ratio(r) > 1],
}


def rule_for(prompt, rules=RULES):
    question = re.search(r"Does this record show (.*)\?", prompt)[1]
    return next(rule for words, rule in rules.items() if words in question)


def shows(prompt, statistic=FIRST, reader=Record):
    """For a reader who goes by that statistic, except where a finding comes and goes."""
    return all(rule_for(prompt)(reader(prompt, statistic)))
