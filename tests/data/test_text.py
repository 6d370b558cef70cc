import pytest

from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import read_tables
from edge_agent.core.text import decode_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["°C\n", "½\n", "ü\t€\n", 'label = "Größe"\n', ""])
def test_short_text_full_of_symbols_is_decoded_as_it_was_saved(text, encoding):
    assert decode_text(text.encode(encoding)) == text


def test_settings_take_any_line_end_and_spell_out_a_character_that_only_looks_right():
    assert read_tables(b"a = 1\rb = 2\r\n", source="task") == {"a": 1, "b": 2}
    with pytest.raises(EdgefedError, match=r"line 2.*reads 'b =\\xa02'"):
        read_tables("a = 1\nb =\u00a02\n".encode(), source="task")
