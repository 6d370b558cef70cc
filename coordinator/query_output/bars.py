"""A result as bars for the terminal."""

from rich.cells import cell_len, set_cell_size

from coordinator.query_output.wording import Figure, Result, amount, captions, label, span, visible

_WIDTH = 36


def render_bars(result: Result) -> str:
    """Plain text, to be printed with no markup."""
    figures = result["figures"]
    low, high = span([figure for figure in figures if not figure["aside"]])
    labels = list(map(label, figures))
    width = max(map(cell_len, labels), default=0)
    lines = [
        f"  {set_cell_size(text, width)}  {_bar(figure, low, high):<{_WIDTH}}  {amount(figure)}"
        for text, figure in zip(labels, figures, strict=True)
    ]
    return "\n".join([visible(result["counted"]), *(lines or ["  Nothing was found."]), *captions(result)])


def _bar(figure: Figure, low: float, high: float) -> str:
    if figure["aside"] or figure["value"] is None:
        return ""
    start, end = sorted(round(_WIDTH * (max(x, low) - low) / (high - low)) for x in (0, figure["value"]))
    return " " * start + ("░" if figure["noise"] else "█") * (end - start)
