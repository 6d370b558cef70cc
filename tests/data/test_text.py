import pytest

from edge_agent.core.text import decode_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["°C\n", "½\n", "ü\t€\n", 'label = "Größe"\n', ""])
def test_short_text_full_of_symbols_is_decoded_as_it_was_saved(text, encoding):
    assert decode_text(text.encode(encoding)) == text
