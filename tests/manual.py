"""The pages of the manual, and their examples."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def labelled_blocks(page):
    """Each block's language and text. `page` is a path, or a name in docs/."""
    return re.findall(r"^```(\w+)\n(.*?)^```", PAGES[ROOT / "docs" / page], re.M | re.S)


def blocks(page, *languages):
    return [text for language, text in labelled_blocks(page) if language in languages]
