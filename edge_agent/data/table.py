"""A CSV or TSV file as a stream of blocks of text cells, in constant memory."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from edge_agent.core.data_spec import fold
from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.text import encoding_of
from edge_agent.data.layout import find_layout
from edge_agent.data.numbers import decimal_marks, is_number

MAX_TABLE_BYTES = 2 << 30
MAX_LINE_CHARACTERS = 1 << 20
START_BYTES = 1 << 18
BLOCK_CHARACTERS, BLOCK_CHARACTERS_A_COLUMN = 1 << 17, 128

TOTALS = {
    spell(word) + end
    for word in ("total", "totals", "subtotal", "grand total", "sum")
    for spell in (str.lower, str.upper, str.title, str.capitalize)
    for end in ("", ":")
}


@dataclass(frozen=True)
class Block:
    """Consecutive rows of equal width, and the line on which each starts."""

    cells: list[str]
    """Row after row."""
    lines: Sequence[int]
    unterminated: bool = False
    """This is the file's last row, alone and with no line end. If it makes no sense, it was cut short."""

    def __len__(self) -> int:
        return len(self.lines)

    def column(self, position: int) -> list[str]:
        return self.cells[position :: len(self.cells) // len(self)]

    @cached_property
    def decimal_marks(self) -> set[str]:
        # 192.168.10.101 would prove that points separate thousands.
        return decimal_marks(cell for cell in self.cells if cell.count(".") < 3)


class Table:
    """Finds the `wanted` columns on opening. `columns` names those of a file that has no header.

    A row that starts with "Total" is passed over, unless that is one of the `categories` expected.
    If the file is `growing`, so is a last line that has no line end. `find_layout` explains `discreet`.
    """

    def __init__(
        self,
        path: Path,
        *,
        wanted: Sequence[str] = (),
        columns: Sequence[str] = (),
        categories: Sequence[object] = (),
        growing: bool = False,
        discreet: bool = False,
    ) -> None:
        self.path = path
        self._growing = growing
        expected = set(map(fold, categories))
        self._totals = {word for word in TOTALS if word.lower() not in expected}
        self._lines_read, self._at_unterminated_line = 0, False
        self._encoding, start = _read_start(path)
        self.layout = find_layout(start, source=str(path), wanted=wanted, columns=columns, discreet=discreet)
        self._folded_names = [fold(name) for name in self.layout.names]
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self._folded_names):
            self._places.setdefault(name, []).append(place)
        first = self.layout.names[:1]
        self._suspects = {"", *self._totals, *first, *(f"\ufeff{name}" for name in first)}
        """A row that starts with one of these may hold no data."""

    def position(self, name: str) -> int:
        places = self._places.get(fold(name), [])
        if len(places) > 1:
            raise self._unreadable(self.layout.lines_above, f"two columns are named {name!r}. Rename one.")
        if not places:
            problem = f"{self.path} has no header that names {name!r}, nor is it among `columns`. Add it."
            raise SitOut(Reason.MISSING_COLUMN, problem)
        return places[0]

    def place(self, line: int, position: int) -> str:
        return f"{self.path}, line {line}, column {self.layout.names[position]!r}"

    def blocks(self) -> Iterator[Block]:
        size = max(BLOCK_CHARACTERS, BLOCK_CHARACTERS_A_COLUMN * len(self.layout.names))
        self._lines_read, self._at_unterminated_line = 0, False
        with self.path.open(encoding=self._encoding, errors="replace", newline="") as file:
            for _ in islice(self._lines(file), self.layout.lines_above):
                pass
            # What a writer adds after a line with no end would look like a new line.
            while not self._at_unterminated_line and (text := file.read(size)):
                text += file.readline(MAX_LINE_CHARACTERS)
                if not self._lines_read:
                    text = text.removeprefix("\ufeff")
                block = self._split(text)
                yield from [block] if block else self._parse(text, file)

    def _split(self, text: str) -> Block | None:
        """Eight times as quick as `_parse`, for lines that need no unquoting, trimming or passing over."""
        delimiter, width = self.layout.delimiter, len(self.layout.names)
        text = text.replace("\r\n", "\n")
        if not width or not text.endswith("\n") or '"' in text or "\r" in text:
            return None
        count, text = text.count("\n"), text.replace("\n", f"{delimiter}\n{delimiter}")
        if text.startswith(" ") or f"{delimiter} " in text:
            return None
        cells = text[:-1].split(delimiter)  # Each row's cells, and then its line end.
        if len(cells) != count * (width + 1) or cells[width :: width + 1].count("\n") != count:
            return None
        del cells[width :: width + 1]
        if not (self._suspects.isdisjoint(cells[::width]) and all(cells[width - 1 :: width])):
            return None
        self._lines_read += count
        return Block(cells, range(self._lines_read - count + 1, self._lines_read + 1))

    def _parse(self, text: str, rest: TextIO) -> Iterator[Block]:
        cells: list[str] = []
        lines: list[int] = []
        last = None
        for line, row in self._rows(text, rest):
            if self._at_unterminated_line:
                last = Block(row, [line], unterminated=True)
            else:
                cells += row
                lines.append(line)
        yield from filter(None, (Block(cells, lines), last))

    def _rows(self, text: str, rest: TextIO) -> Iterator[tuple[int, list[str]]]:
        """The last row goes on into the `rest` of the file if a quote is open."""
        width, start = len(self.layout.names), io.StringIO(text, newline="")
        reader = csv.reader(
            self._lines(start, rest), delimiter=self.layout.delimiter, skipinitialspace=True, strict=True
        )
        line = self._lines_read + 1
        try:
            for row in reader:
                is_plain = len(row) == width and row[-1] and row[0] not in self._suspects
                if is_plain or self._tidy(row, line):
                    yield line, row
                if start.tell() == len(text):
                    return
                line = self._lines_read + 1
        except csv.Error as error:
            is_last_line = self._at_unterminated_line and line == self._lines_read
            is_cut_short = "end of data" in str(error) and (self._growing or is_last_line)
            if not is_cut_short:
                problem = f'a quote is out of place ({error}). Close it, and write a quote in a cell as "".'
                raise self._unreadable(line, problem) from error
            self._at_unterminated_line = True

    def _lines(self, *files: TextIO) -> Iterator[str]:
        for line in chain(*(iter(partial(file.readline, MAX_LINE_CHARACTERS), "") for file in files)):
            self._lines_read += 1
            if not line.endswith(("\n", "\r")):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise self._unreadable(
                        self._lines_read, "it is over a million characters. Use .npy files."
                    )
                self._at_unterminated_line = True
                if not self._growing:
                    yield line
                return
            yield line

    def _tidy(self, row: list[str], line: int) -> bool:
        """Trims an unusual row to the header's width, and tells whether it holds data."""
        width = len(self.layout.names)
        first = next((cell for cell in row if cell.strip()), None)
        if first is None or self._is_remark(row, first):
            return False
        while len(row) > width and not row[-1].strip():
            row.pop()
        while len(row) < width and not self.layout.names[len(row)] and any(self.layout.names):
            row.append("")
        if len(row) < width and self._at_unterminated_line:
            return False
        if len(row) != width:
            raise self._unreadable(
                line,
                f"it has {len(row)} cells for {width} columns. Give each column one cell, even if empty, "
                f"and put quotes around a cell that holds {self.layout.delimiter!r}.",
            )
        return True

    def _is_remark(self, row: list[str], first: str) -> bool:
        """A total, a repeated header, a comment, or a note on a line of its own."""
        width = len(self.layout.names)
        if row[0] in self._totals or (first.startswith("#") and len(row) != width):
            return True
        # A time or an identifier beside empty cells is a row of missing values.
        is_prose = not first[0].isdigit() and not is_number(first) and (len(row) == 1 or " " in first)
        if width > 1 and not any(row[1:]) and is_prose:
            return True
        return fold(row[0]) == self._folded_names[0] and list(map(fold, row)) == self._folded_names

    def _unreadable(self, line: int, problem: str) -> SitOut:
        return SitOut(Reason.UNREADABLE_DATA, f"{self.path}, line {line}: {problem}")


def _read_start(path: Path) -> tuple[str, str]:
    """The file's encoding, and its first lines."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        problem = f"{path} is over {MAX_TABLE_BYTES >> 30} GiB. Remove old rows, or use .npy files."
        raise SitOut(Reason.NO_RESOURCES, problem)
    with path.open("rb") as file:
        start = file.read(START_BYTES)
    # An even offset beside a line end never splits a character.
    end = max(start.rfind(b"\n"), start.rfind(b"\r"))
    encoding = encoding_of(start[: end + end % 2] if end > 0 else start)
    text = start.decode(encoding, errors="replace") if encoding else ""
    if encoding is None or "\0" in re.split("[\r\n]", text[:100])[0]:
        problem = f'{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as "CSV UTF-8".'
        raise SitOut(Reason.UNREADABLE_DATA, problem)
    return encoding, text.removeprefix("\ufeff")
