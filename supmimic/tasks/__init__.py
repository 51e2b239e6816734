"""The tasks: each mines its items, words them, scores them and explains itself.

Other packages import only this module, and know no task by its name.
"""

from supmimic.store.edits import edits_text, read_edits
from supmimic.tasks.every_pair import EveryPair, PairScores
from supmimic.tasks.finding_task import THRESHOLD_LIMIT
from supmimic.tasks.miner import TooFewToShare, mine
from supmimic.tasks.panels import Panels, heading_of
from supmimic.tasks.registry import (
    TASKS,
    lead_metrics,
    measures,
    metrics_for,
    ranking_metric,
    scored_tasks,
    scorer_of,
    scorers_in,
    shown_tasks,
    single_yes_or_no,
    task_named,
    task_order,
    tasks_in,
    tasks_to_mine,
    tasks_without_items,
)
from supmimic.tasks.suite import CORE
from supmimic.tasks.tables import (
    Panel,
    Plot,
    Row,
    Scored,
    Series,
    Table,
    described,
    panels_of,
)
from supmimic.tasks.task import (
    Item,
    Measure,
    Mined,
    PairTask,
    Scorer,
    SharedTable,
    Task,
    Turn,
    item_table,
    items_of,
    new_id,
)
