"""Narrows all coded diagnoses, or those that the user chose, and counts what each filter drops."""

import difflib
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from supmimic.diagnoses import family_table, rivals
from supmimic.diagnoses.codes import (
    CHAPTERS_FILE,
    FAMILY,
    OWN,
    chapter,
    default_groups,
    edition,
    is_disease,
    spoken,
)
from supmimic.diagnoses.eligibility import Eligibility
from supmimic.diagnoses.families import Families
from supmimic.diagnoses.family_table import CODE_SHAPES, code_id
from supmimic.dictionary import dictionary_files
from supmimic.dictionary.icd import titles
from supmimic.errors import SupmimicError
from supmimic.settings import Diagnoses, Settings
from supmimic.store import DIAGNOSIS_ID, SCHEMAS, Tables, conform

COMMON_COLUMN_SHARE = 0.5
MIN_ELIGIBLE = 2  # of positives and of negatives: fewer make no pair
SETTING = "diagnoses.include"
NEAREST = 4
KIND = re.compile(
    r"icd[-_ ]?(?P<edition>9|10)(?:[-_ ]?cm)?[-_:/ ]+|(?P<kind>family|label)\s*:\s*", re.IGNORECASE
)


class Step(NamedTuple):
    name: str
    kept: list[str]  # most frequent first
    remedy: str = ""  # for when it keeps none, or drops a chosen one
    fault: Callable[[str], str] = str  # what a chosen one that it drops lacks


def definition_files(settings: Settings) -> list[Path]:
    """The shipped dictionary, which gives the criteria's units, the families and the rivals."""
    own = filter(None, (settings.diagnoses.families, settings.diagnoses.rivals))
    return [
        *dictionary_files(),
        CHAPTERS_FILE,
        family_table.SHIPPED,
        rivals.SHIPPED,
        *map(Path, own),
    ]


def select_diagnoses(tables: Tables, settings: Settings) -> Tables:
    """`diagnoses` (most frequent first), their `rivals`, the funnels, and `dropped_diagnoses`."""
    eligibility, rules = Eligibility(tables, settings), settings.diagnoses
    families = eligibility.families
    positives = _positives(tables)
    of_codes = Counter(positives)
    if rules.include:
        chosen = sorted(chosen_ids(rules.include, families))
        counts = Counter({code: int(eligibility.having(code).sum()) for code in chosen})
        positives = dict(counts.most_common())
    elif rules.anchors == "families":
        anchors = (f"{FAMILY}:{name}" for name, each in families.by_name.items() if each.anchor)
        positives |= {code: int(eligibility.having(code).sum()) for code in anchors}
    funnel: list[dict[str, str | int]] = []
    reasons: dict[str, str] = {}
    kept = list(positives if rules.include else of_codes)
    for step in _steps(kept, positives, tables["features"], eligibility, rules):
        if rules.include:
            lost = (code for code in kept if code not in step.kept)
            reasons |= {code: f"{step.fault(code)}. {step.remedy}".strip() for code in lost}
        if not step.kept and rules.include:
            named = "".join(f"\n  {code}: {reason}" for code, reason in reasons.items())
            raise SupmimicError(f"Every chosen diagnosis is dropped.{named}")
        if not step.kept:
            raise SupmimicError(
                f"No diagnosis is left among {tables['features'].height:,} patients: the filter "
                f'"{step.name}" dropped the last {len(kept):,}. {step.remedy}'
            )
        # One code can make a positive for two families.
        dropped, kept = max(len(kept) - len(step.kept), 0), step.kept
        funnel.append({"step": step.name, "dropped": dropped, "remaining": len(kept)})

    # A family has the chapter of its most frequent code.
    pooled = [sorted(families.positive_codes(code)) for code in kept]
    diagnoses = {
        "diagnosis_id": kept,
        "title": _titles(kept, families, rules),
        "chapter": [chapter(max(codes, key=of_codes.__getitem__)) for codes in pooled],
        "positives": [positives[code] for code in kept],
    }
    steps = [(code, *step) for code in kept for step in eligibility.funnel(code)]
    selected = {
        "diagnoses": pl.DataFrame(diagnoses).hstack(families.marks(kept)),
        "diagnosis_funnel": conform("diagnosis_funnel", pl.DataFrame(funnel)),
        "label_funnel": pl.DataFrame(steps, SCHEMAS["label_funnel"], orient="row"),
        "rivals": rivals.rival_pairs(kept, families, settings),
    }
    if reasons:
        schema = SCHEMAS["dropped_diagnoses"]
        selected["dropped_diagnoses"] = pl.DataFrame(list(reasons.items()), schema, orient="row")
    return selected


def chosen_ids(written: tuple[str, ...], families: Families) -> list[str]:
    """The ids of the codes, labels and families that a user wrote, in their order, each once."""
    kinds_here = {edition(code) for code in families.titles}
    if kinds_here - {OWN}:
        kinds_here.add(FAMILY)
    real_codes = {*titles().select(DIAGNOSIS_ID).to_series(), *families.titles}
    names = [code for code in families.titles if edition(code) == OWN]
    names += [f"{FAMILY}:{name}" for name in families.by_name]
    chosen = []
    for each in written:
        kinds, text = [*CODE_SHAPES, OWN, FAMILY], each
        if said := KIND.match(each):
            kinds, text = [said["kind"] or f"icd{said['edition']}"], each[said.end() :]
        codes = [code for kind in kinds for code in _as_code(kind, text)]
        named = [name for name in names if edition(name) in kinds]
        found = [code for code in codes if code in real_codes]
        found += [name for name in named if _plain(name.partition(":")[2]) == _plain(text)]
        # In a cohort of one edition, a code that both editions have is of that one.
        found = [code for code in found if edition(code) in kinds_here] or found
        if len(found) > 1:
            raise SupmimicError(
                f"{SETTING}: '{each}' could be {' or '.join(found)}. Write the one you mean."
            )
        if not found:
            raise SupmimicError(
                f"{SETTING}: '{each}' is no whole ICD code, label or family. "
                + _hint(text, codes, named, families)
            )
        chosen += found
    return list(dict.fromkeys(chosen))


def _steps(
    kept: list[str],
    positives: dict[str, int],
    features: pl.DataFrame,
    eligibility: Eligibility,
    rules: Diagnoses,
) -> Iterator[Step]:
    families = eligibility.families
    if rules.include:
        yield Step("Chosen", kept)
    kept = [code for code in kept if positives[code]]
    yield Step(
        "Coded in the cohort",
        kept,
        "" if rules.include else "Check that the labels name the cohort's stays.",
        lambda _: "no patient of the cohort has it",
    )

    if repeats := families.repeats:
        if rules.include:  # then a repeat stays, unless the code that stands for it was chosen too
            repeats = {code for code in repeats if {*families.spellings(code)} & {*kept} - repeats}
        kept = [code for code in kept if code not in repeats]
        yield Step(
            "One code for each problem",
            kept,
            fault=lambda _: "another chosen code stands for the same problem",
        )

    if rules.anchors != "any":
        any_anchor = "Use --set diagnoses.anchors=any."
        kept = [code for code in kept if is_disease(code)]
        yield Step("A disease", kept, any_anchor, lambda _: "it is a status or an external cause")
        kept = [code for code in kept if not families.is_late(code)]
        yield Step(
            "Not late by definition", kept, any_anchor, lambda _: "it takes days of care to arise"
        )
        if not rules.include:
            kept = _first_of_each_disease(kept, families)
            yield Step("The most frequent of its equivalents", kept)
        if not rules.include and rules.anchors == "families":
            kept = _one_for_each_family(kept, positives, families)
            yield Step("One for each family", kept, "Use --set diagnoses.anchors=diseases.")

    most = "" if rules.include else f"The most frequent has {positives[kept[0]]:,}. "
    kept = [code for code in kept if positives[code] >= rules.min_positives]
    yield Step(
        f"At least {rules.min_positives:,} positives",
        kept,
        f"{most}Lower the floor with --set diagnoses.min_positives=N.",
        lambda code: f"its positives number {positives[code]:,}, under {rules.min_positives:,}",
    )

    if rules.drop_top_share and not rules.include:
        # Rounded first, because 0.29 * 100 is just under 29.
        kept = kept[math.floor(round(rules.drop_top_share * len(kept), 9)) :]
        yield Step(
            f"Not in the most frequent {rules.drop_top_share * 100:g}%",
            kept,
            "Use --set diagnoses.drop_top_share=0.",
        )

    complete = _completeness(features)
    shares = {code: complete[eligibility.having(code)].mean() for code in kept}
    kept = [code for code in kept if round(shares[code], 9) >= rules.min_completeness]
    yield Step(
        f"Positives at least {rules.min_completeness * 100:g}% complete",
        kept,
        "Lower the floor with --set diagnoses.min_completeness=SHARE.",
        lambda code: f"its positives' records are only {shares[code]:.1%} complete",
    )

    kept = [code for code in kept if min(map(len, eligibility.of(code))) >= MIN_ELIGIBLE]
    yield Step(
        f"At least {MIN_ELIGIBLE} eligible positives and negatives",
        kept,
        "Use more patients, or --set diagnoses.negatives=uncoded "
        "--set diagnoses.exclude_history=false.",
        lambda _: f"under {MIN_ELIGIBLE} of its positives or of its negatives are eligible",
    )
    if not eligibility.in_test.all():
        kept = [
            code
            for code in kept
            if min(map(len, (*eligibility.to_learn_from(code), *eligibility.to_ask_about(code))))
            >= MIN_ELIGIBLE
        ]
        yield Step(
            "As many in both train and test",
            kept,
            "Use more patients, or bring split.train nearer to 0.5.",
            lambda _: f"train or test has under {MIN_ELIGIBLE} eligible positives or negatives",
        )
    if not rules.include:
        yield Step(f"The {rules.count:,} most frequent", kept[: rules.count])


def _one_for_each_family(
    codes: list[str], positives: dict[str, int], families: Families
) -> list[str]:
    """The families that have positives, and the first code of each category that none lists."""
    pooled = [code for code, count in positives.items() if count and edition(code) == FAMILY]
    unlisted: dict[str, str] = {}
    for code in codes:
        if not any(entry.anchor for entry in families.entries(code)):
            unlisted.setdefault([*default_groups(code), code][0], code)
    kept = [code for code in pooled if not families.is_late(code)] + list(unlisted.values())
    return sorted(kept, key=lambda code: (-positives[code], code))


def _titles(codes: list[str], families: Families, rules: Diagnoses) -> list[str]:
    """Where no negative has a related code, a question can be less narrow than a code's title."""
    written = list(map(families.title, codes))
    if rules.negatives != "clean":
        return written
    plain = [
        spoken(t) if edition(c) in CODE_SHAPES else t for c, t in zip(codes, written, strict=True)
    ]
    return [new if plain.count(new) == 1 else old for new, old in zip(plain, written, strict=True)]


def _positives(tables: Tables) -> dict[str, int]:
    """Patients per code, most frequent first and ties by id."""
    counts = (
        tables["labels"]
        .join(tables["features"].select("stay_id"), on="stay_id", how="semi")
        .group_by("icd_version", "icd_code")
        .agg(positives=pl.col("stay_id").n_unique())
        .select(DIAGNOSIS_ID, "positives")
    )
    return dict(counts.sort("positives", "diagnosis_id", descending=[True, False]).iter_rows())


def _first_of_each_disease(codes: Iterable[str], families: Families) -> list[str]:
    first: dict[str, str] = {}
    for code in codes:
        first.setdefault(min(families.equivalents(code)), code)
    return list(first.values())


def _completeness(features: pl.DataFrame) -> NDArray[np.float64]:
    """Each patient's measured share of the columns that at least half the cohort has."""
    measured = features.select(pl.exclude("stay_id").is_not_null()).to_numpy()
    common = measured[:, measured.mean(axis=0) >= COMMON_COLUMN_SHARE]
    return common.mean(axis=1) if common.size else np.ones(features.height)


def _hint(text: str, codes: list[str], named: list[str], families: Families) -> str:
    """For a category, its families and codes. Otherwise, the nearest spellings."""
    near = [f"{FAMILY}:{name}" for code in codes for name in families.listing(code)]
    near += [code for code in families.titles if code.startswith(tuple(codes))]
    if not near:
        words = {_plain(name.partition(":")[2]): name for name in (*families.titles, *named)}
        words |= {_plain(families.title(name)): name for name in named}
        near = [words[word] for word in difflib.get_close_matches(_plain(text), words, NEAREST)]
    if not near:
        return "Write a code such as I50.9 or 428.0, or a name from pairs/families.toml."
    return f"Did you mean {', '.join(list(dict.fromkeys(near))[:NEAREST])}?"


def _as_code(kind: str, text: str) -> list[str]:
    """The id that the text spells in this edition, if any."""
    if kind in CODE_SHAPES:
        category, point, _ = text.partition(".")
        # The point tells E87.1, of ICD-10, from E871.0.
        width = 4 if kind == "icd9" and category.startswith("e") else 3
        if not point or category.isdecimal() or len(category) == width:
            with suppress(ValueError):
                return [code_id(kind, text)]
    return []


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())
