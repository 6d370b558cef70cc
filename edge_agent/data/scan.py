"""Answers a question from a table in the data folder, in one pass and constant memory."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.queries import Column, Question, Rows, answer
from edge_agent.core.queries.kind import Answer
from edge_agent.core.randomness import Entropy
from edge_agent.data import columns as table_columns
from edge_agent.data.datasets import reporting
from edge_agent.data.folder import find_files
from edge_agent.data.query_columns import CategoryColumn, LenientNumberColumn, TextColumn, TimeColumn
from edge_agent.data.table import TOTALS, Table


def answer_from(
    folder: Path,
    dataset: str,
    question: Question,
    entropy: Entropy,
    checkpoint: Callable[[], object] = lambda: None,
    *,
    columns: Sequence[str] = (),
) -> Answer:
    """`checkpoint` is called before each block, and may raise. `columns` names those of a headerless file."""
    with reporting(dataset):
        files = find_files(folder, dataset)
        if files.format not in ("csv", "tsv"):
            problem = f"{files.paths[0]} holds arrays, and a query reads named columns. Save it as CSV."
            raise SitOut(Reason.MISSING_COLUMN, problem)
        return answer(question, _read(files.paths[0], question, columns, checkpoint), entropy)


def _read(
    path: Path, question: Question, names: Sequence[str], checkpoint: Callable[[], object]
) -> Iterator[Rows]:
    wanted = [column.name for column in question.columns]
    categories = [name for column in question.columns for name in column.categories]
    if any(column.form == "text" for column in question.columns):
        categories.extend(TOTALS)  # Among words, "total" is one more.
    try:
        table = Table(path, wanted=wanted, columns=names, categories=categories, discreet=question.noised)
    except SitOut as problem:
        if problem.reason is Reason.NO_ROWS:  # Sitting out would tell the coordinator so, without noise.
            return
        raise
    readers = {column: _reader(table, column, question) for column in question.columns}
    for block in table.blocks():
        checkpoint()
        try:
            yield Rows(len(block), {column: reader.read(block) for column, reader in readers.items()})
        except SitOut:
            last = len(table.layout.names) - 1
            if not block.unterminated or all(reader.position != last for reader in readers.values()):
                raise  # Otherwise the writer is still in the middle of the last cell.


def _reader(table: Table, column: Column, question: Question) -> table_columns.Column | TextColumn:
    match column.form:
        case "number":
            return LenientNumberColumn(table, column.name)
        case "category":
            return CategoryColumn(table, column.name, column.categories)
        case "time":
            return TimeColumn(table, column.name, question.query.date_order)
        case "text":
            return TextColumn(table, column.name)
