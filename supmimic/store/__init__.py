"""The benchmark folder: its paths, schemas, atomic writes and stage reuse."""

from supmimic.store.benchmark import Benchmark, open_benchmark, publish, writing
from supmimic.store.files import (
    atomic_file,
    atomic_folder,
    exclusive,
    private_folder,
    read_parquet,
    write_json,
    write_parquet,
)
from supmimic.store.layout import Layout
from supmimic.store.manifest import DataClass, Manifest
from supmimic.store.ownership import Output
from supmimic.store.runs import Run, RunInfo, load_run, load_runs, save_run
from supmimic.store.schemas import DIAGNOSIS_ID, SCHEMAS, Tables, conform
from supmimic.store.stages import Stage
from supmimic.store.studies import (
    Study,
    StudyTable,
    load_studies,
    load_study,
    save_study,
    study_table,
)
