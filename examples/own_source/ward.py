"""A source of two CSV files, with readings by name and times in minutes.

It belongs in supmimic/sources/, with a line in registry.py, and its SQL in sql/ward/. That fills
those tables of sql/events.sql for which it has rows. For a large table, declare its `item` and
`clock` columns, and give `Scan` the items and `Windows` to keep.
"""

from supmimic.errors import SupmimicError
from supmimic.sources.extraction import EventSource
from supmimic.sources.reader import Scan, Table, checked_starts, table_files

TABLES = {
    "stays": Table({"stay_id": "id", "code": "code", "has_pumps": "integer"}, key="stay_id"),
    "chart": Table({"stay_id": "id", "minute": "integer", "item": "text", "text": "text"}),
}


class Ward(EventSource):
    name = "Ward"
    needs = "a ward's stays.csv and chart.csv"

    @classmethod
    def recognises(cls, folder):
        return bool(table_files(folder, TABLES))

    @classmethod
    def open(cls, folder):
        files = table_files(folder, TABLES)
        if missing := TABLES.keys() - files.keys():
            raise SupmimicError(f"{folder} lacks the table {min(missing)}.")
        checked_starts(files, TABLES)
        return cls(folder, files, "restricted", label_kind="stay")

    def load_cohort(self, job):
        job.load("stays", Scan(self.files["stays"], TABLES["stays"]))
        job.db.run("ward/cohort")

    def load_events(self, job):
        job.load("chart", Scan(self.files["chart"], TABLES["chart"]))
        job.db.run("ward/events")
