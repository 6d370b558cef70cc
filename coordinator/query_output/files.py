"""result.csv."""

import csv
import io

from coordinator.query_output.wording import Result, moment, visible

_HEADER = ("asked_at", "group", "label", "value", "low", "high", "noise", "devices", "counted", "bounded")


def query_csv(results: list[Result]) -> bytes:
    """`results` holds one result, or those of a series."""
    # Without a byte-order mark, Excel takes UTF-8 for the local code page.
    return _table(sorted(results, key=lambda result: result["asked_at"])).encode("utf-8-sig")


def _table(results: list[Result]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_HEADER)
    for result in results:
        is_from_devices = result["kind"] == "heavy_hitters"
        for figure in result["figures"]:
            writer.writerow(
                [
                    moment(result["asked_at"]),
                    _as_text(figure["group"] or ""),
                    _as_text(figure["label"], strictly=is_from_devices),
                    *(figure[key] for key in ("value", "low", "high", "noise")),
                    result["devices"],
                    visible(" ".join([result["counted"], *result["notes"]])),
                    result["bounded"],
                ]
            )
    return text.getvalue()


def _as_text(cell: str, *, strictly: bool = False) -> str:
    """A leading apostrophe stops a spreadsheet from running a formula, or making 007 or 1/2 a number."""
    cell = visible(cell)
    # Where the semicolon separates cells, a formula could start after one.
    cell = cell.replace(";", ";'") if strictly and any(sign in cell for sign in "=+-@") else cell
    is_formula = cell.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20"))
    is_number = cell[:1].isdigit() or cell[:1] in tuple(".($")
    return f"'{cell}" if is_formula or (strictly and is_number) else cell
