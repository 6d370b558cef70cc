"""The two ends of a federated query: a device's rows to integers, and their totals to a result."""

from edge_agent.core.queries.inquiry import Inquiry, devices_needed
from edge_agent.core.queries.query import Query
from edge_agent.core.queries.question import Question, answer, unreadable_answer
from edge_agent.core.queries.rows import Column, Rows

__all__ = [
    "Column",
    "Inquiry",
    "Query",
    "Question",
    "Rows",
    "answer",
    "devices_needed",
    "unreadable_answer",
]
