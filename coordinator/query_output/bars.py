"""A result as bars for the terminal."""

from rich.cells import cell_len, set_cell_size

from coordinator.query_output.wording import Figure, Result, amount, captions, label, span, visible

_WIDTH = 36


def render_bars(result: Result) -> str:
    """Plain text, to be printed with no markup."""
    figures = result["figures"]
    low, high = span([figure for figure in figures if not figure["aside"]])
    width = max((cell_len(label(figure)) for figure in figures), default=0)
    lines = [
        f"  {set_cell_size(label(figure), width)}  {_bar(figure, low, high):<{_WIDTH}}  {amount(figure)}"
        for figure in figures
    ]
    return "\n".join([visible(result["counted"]), *(lines or ["  Nothing was found."]), *captions(result)])


def _bar(figure: Figure, low: float, high: float) -> str:
    if figure["aside"] or figure["value"] is None:
        return ""
    start, end = sorted(round(_WIDTH * (max(x, low) - low) / (high - low)) for x in (0, figure["value"]))
    return " " * start + ("░" if figure["noise"] else "█") * (end - start)
