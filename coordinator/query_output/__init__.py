"""A query's result for people: bars in the terminal, and a CSV file."""

from coordinator.query_output.bars import render_bars
from coordinator.query_output.files import query_csv

__all__ = ["query_csv", "render_bars"]
