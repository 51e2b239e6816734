"""MIMIC-IV 2.2 and 3.1, its open demo, and the simulator's patients in its layout."""

from supmimic.sources.mimic.source import Mimic
from supmimic.sources.mimic.tables import TABLES

__all__ = ["TABLES", "Mimic"]
