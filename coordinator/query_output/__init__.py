"""A query's result for people: bars in the terminal, a CSV file and a chart."""

from coordinator.query_output.bars import render_bars
from coordinator.query_output.files import write_query_files

__all__ = ["render_bars", "write_query_files"]
