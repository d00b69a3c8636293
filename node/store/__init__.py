"""The node's SQLite database: the mesh's rows, and the history of its own jobs."""

from node.store.database import Commit, Damaged, Database, Drafted, Forgotten
from node.store.history import History, JobRecord, Outcome

__all__ = [
    "Commit",
    "Damaged",
    "Database",
    "Drafted",
    "Forgotten",
    "History",
    "JobRecord",
    "Outcome",
]
