"""Writes the dictionary's page, docs/features.md, to standard output."""

from itertools import groupby

from supmimic.dictionary import Dictionary, columns_table, load_dictionary
from supmimic.dictionary.concept import Concept, Item

INTRODUCTION = """\
# The feature dictionary

Generated from `features/` by `python docs/write_features.py > docs/features.md`.

These {count} columns are our own choice, since the paper does not publish its list. The selection,
bounds, normal ranges and code lists are model-labelled. Item ids and labels are MIMIC-IV's,
and [`own_dictionary.toml`](../examples/own_dictionary.toml) explains eICU's names.
[Records](records.md) gives the rules by which rows become values.

A concept with the summary `all` gives five columns: `NAME_first`, `_last`, `_min`, `_max` and
`_avg`. Any other gives the one column `NAME`, and a dose has `NAME_given` too. One with `none` has
no column, until [you give it one](extending.md#definitions). An item marked "if no other" is read
only for a patient whose chart has no other reading of the concept.

Items that are left out follow the source, by reason. Three reasons have a short name:

| Reason | Meaning |
|---|---|
| `copies` | It repeats an item that is read, as the chart repeats the laboratory's results. |
| `unseen` | It has no row in the demo or the published counts, so its unit is unknown. |
| `unlike` | It is named alike or is related, but measures something else. |

Extraction names an `unseen` item if your data has many rows of it.
"""
HEADER = "| Name | In prompts | Summary | Values | Normal | Source |\n|---|---|---|---|---|---|"


def page(concepts: Dictionary) -> str:
    count = columns_table(concepts).height
    lines = [INTRODUCTION.format(count=count)]
    for group, entries in groupby(concepts.items(), key=lambda entry: entry[1].group):
        lines += [f"## {group}", "", HEADER, *(_row(*entry) for entry in entries), ""]
    return "\n".join(lines)


def _row(name: str, concept: Concept) -> str:
    summary = concept.summary + ", given" * concept.given
    cells = (concept.display, summary, _values(concept), _span(concept.normal))
    return f"| `{name}` | {' | '.join(cells)} | {_source(concept)} |"


def _values(concept: Concept) -> str:
    if concept.type == "binary":
        return "yes, no"
    return ", ".join(concept.levels) or f"{_span(concept.bounds)} {concept.unit or ''}".strip()


def _span(limits: tuple[float, float] | None) -> str:
    return " to ".join(f"{limit:,.10g}" for limit in dict.fromkeys(limits or ()))


def _source(concept: Concept) -> str:
    parts = {
        "": ", ".join(_item(itemid, item) for _, itemid, item in concept.items),
        "Specimen: ": ", ".join(concept.specimen),
        "Yes for: ": ", ".join(concept.present).replace("*", "any entry"),
        "Texts: ": ", ".join(f"{text} = {number:g}" for text, number in concept.texts.items()),
        "No reading for: ": ", ".join(concept.ignore),
        "Levels start at ": ", ".join(f"{cutoff:g}" for cutoff in concept.cutoffs),
        "ICD-10: ": " ".join(concept.icd10),
        "ICD-9: ": " ".join(concept.icd9),
        "Derived: ": concept.derived,
        "Formula: ": concept.formula and f"`{concept.formula}`",
        "Readings may be older by ": f"{concept.within_hours:g} h" if concept.within_hours else "",
        "Inputs: ": ", ".join(concept.inputs),
        "Reveals: ": ", ".join(concept.reveals),
        "Agrees with: ": ", ".join(concept.agrees_with),
        "Panel: ": concept.panel,
    }
    sentences = [f"{opening}{text.rstrip('.')}." for opening, text in parts.items() if text]
    left_out = [
        f"Left out ({reason}): {', '.join(map(str, itemids))}."
        for reason, itemids in concept.left_out.items()
    ]
    return " ".join(filter(None, [*sentences, concept.note, *left_out, _eicu(concept)]))


def _eicu(concept: Concept) -> str:
    tables = [
        f"{table} {', '.join(f'`{name}`' for name in names)}".replace("|", r"\|")
        for table, names in concept.eicu.items()
    ]
    return f"**eICU:** {'; '.join(tables)}." if tables else ""


def _item(itemid: int, item: Item) -> str:
    return f"{item.label} ({itemid}{', if no other' if item.fallback else ''})"


if __name__ == "__main__":
    print(page(load_dictionary()), end="")
