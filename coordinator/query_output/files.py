"""result.csv."""

import csv
import io
from collections.abc import Iterator
from operator import itemgetter

from coordinator.query_output.wording import Result, moment, visible

_HEADER = ("asked_at", "group", "label", "value", "low", "high", "noise", "devices", "counted", "bounded")
_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def query_csv(results: list[Result]) -> bytes:
    """`results` holds one result, or those of a series."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(_HEADER)
    for result in sorted(results, key=itemgetter("asked_at")):
        writer.writerows(_rows(result))
    # Without a byte-order mark, Excel takes UTF-8 for the local code page.
    return text.getvalue().encode("utf-8-sig")


def _rows(result: Result) -> Iterator[tuple[object, ...]]:
    asked_at, is_from_devices = moment(result["asked_at"]), result["kind"] == "heavy_hitters"
    about = result["devices"], visible(" ".join([result["counted"], *result["notes"]])), result["bounded"]
    for figure in result["figures"]:
        names = _as_text(figure["group"] or ""), _as_text(figure["label"], strictly=is_from_devices)
        yield asked_at, *names, figure["value"], figure["low"], figure["high"], figure["noise"], *about


def _as_text(cell: str, *, strictly: bool = False) -> str:
    """A leading apostrophe stops a spreadsheet from running a formula, or making 007 or 1/2 a number."""
    cell = visible(cell)
    # Where the semicolon separates cells, a formula could start after one.
    cell = cell.replace(";", ";'") if strictly and any(sign in cell for sign in "=+-@") else cell
    is_formula = cell.lstrip().startswith(_FORMULA_SIGNS)
    is_number = cell[:1].isdigit() or cell.startswith((".", "(", "$"))
    return f"'{cell}" if is_formula or (strictly and is_number) else cell
