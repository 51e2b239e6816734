"""Takes a benchmark to other tools and labs, and brings their answers and data in."""

from supmimic.interop.answers import import_answers
from supmimic.interop.exports import export
from supmimic.interop.imports import import_benchmark
from supmimic.interop.recipes import Verification, verify
from supmimic.interop.training import reward
