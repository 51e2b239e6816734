"""An item's edits of a record, as they are stored and as they are shown."""

import json
from collections.abc import Mapping
from typing import Any

import polars as pl

from supmimic.errors import SupmimicError

DONOR = "stay_id"  # the one key that no feature can have


def edits_text(values: Mapping[str, Any], donor: int | None = None) -> str:
    """New values by feature. None takes a value out of the record.

    If all the others are those of one `donor`, a view of readings in time shows that stay's.
    """
    named = {} if donor is None else {DONOR: int(donor)}
    return json.dumps({**values, **named}, sort_keys=True, allow_nan=False)


def read_edits(text: str | None) -> tuple[dict[str, Any], int | None]:
    """The values and the donor."""
    values = json.loads(text or "{}")
    return values, values.pop(DONOR, None)


def edited(record: Mapping[str, Any], edits: str | None) -> Mapping[str, Any]:
    """A row of `features` as an item shows it."""
    if not edits:
        return record
    changes, _ = read_edits(edits)
    if unknown := changes.keys() - record.keys():
        raise SupmimicError(f"An item edits {min(unknown)}, which is no feature of this benchmark.")
    return {**record, **changes}


def edited_rows(features: pl.DataFrame, items: pl.DataFrame) -> pl.DataFrame:
    """The row of `features` for each of `items`, as it shows it."""
    real = items.select("stay_id").join(features, on="stay_id", how="left", maintain_order="left")
    is_edited = items["edits"].is_not_null()
    changed = map(edited, real.filter(is_edited).iter_rows(named=True), items["edits"].drop_nulls())
    rows = pl.concat([real.filter(~is_edited), pl.DataFrame(list(changed), real.schema)])
    return rows[is_edited.rank("ordinal") - 1]
