"""Which columns are not in the units that the shipped lab criteria assume."""

from functools import cache

import numpy as np
import polars as pl

from supmimic.store import Tables

# The middle half of even a sick cohort reaches into the normal range, widened by these factors.
# The nearest other units do not: magnesium in mmol/L, and ionised calcium in mg/dL.
BELOW, ABOVE = 0.6, 3.0


def in_other_units(tables: Tables, features: set[str]) -> set[str]:
    """Those of `features` that neither state the dictionary's unit nor have values that fit it."""
    stated = dict(tables["columns"].select("feature", "unit").iter_rows())
    other = set()
    for feature, unit, low, high in _dictionary_columns():
        if feature in features and stated.get(feature, unit) != unit and low is not None:
            values = tables["features"][feature].cast(pl.Float64, strict=False).drop_nulls()
            lower, upper = np.quantile(values, [0.25, 0.75]) if len(values) else (low, high)
            if upper < BELOW * low or lower > ABOVE * high:
                other.add(feature)
    return other


@cache
def _dictionary_columns() -> list[tuple[str, str | None, float, float]]:
    from supmimic.sources.dictionary import columns_table, load_dictionary  # loads the sources

    return columns_table(load_dictionary())["feature", "unit", "normal_low", "normal_high"].rows()
