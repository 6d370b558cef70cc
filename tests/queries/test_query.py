import json
from dataclasses import asdict, dataclass

import pytest

from edge_agent.core import records
from edge_agent.core.errors import BadMessage, BadSum, EdgefedError
from edge_agent.core.queries import Inquiry, Query, Question
from edge_agent.core.settings import parse_settings


@dataclass(frozen=True, kw_only=True)
class Gathered(Query):
    devices: int = 0


def parse(text, kind=Query):
    return parse_settings(text.replace("; ", "\n").encode(), kind, source="task.toml")


def test_a_query_survives_toml_json_and_the_wire():
    query = parse(
        'kind = "histogram"; column = "x"; categories = ["a", 2]; '
        'where = ["age >= 40", "city in Oslo, Lima"]; '
        'time_column = "t"; since = 2025-01-01; until = 2025-02-01T00:00:00+01:00; group_by = "g"; '
        "groups = [0, 1]; devices = 5",
        Gathered,
    )
    assert query.window(0) == (1735689600, 1738364400)
    assert records.converter.structure(json.loads(json.dumps(asdict(query))), Gathered) == query
    question = Inquiry(query, noised=True, asked_at=5, seed=b"s").question
    assert records.unpack(records.pack(question), Question) == question


HISTOGRAM = 'kind = "histogram"; column = "x"; '


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        (HISTOGRAM + "bins = [1, 3, 2]", "Sort them"),
        (HISTOGRAM + "bins = [1, 1]", "each edge once"),
        (HISTOGRAM + "bins = [1]", "at least two"),
        (HISTOGRAM + "bins = [1, nan]", "finite"),
        (HISTOGRAM + f"bins = {list(range(10_002))}", "Merge some"),
        (HISTOGRAM + 'bins = [1, 2]; categories = ["a"]', "not both"),
        (HISTOGRAM + 'categories = ["a", "A"]', "twice"),
        (HISTOGRAM, "bins = "),
        ('kind = "mean"; column = "x"; range = [5, 5]', "is empty"),
        ('kind = "mean"; column = "x"', "range = "),
        ('kind = "quantiles"; column = "x"; range = [0, 1]; quantiles = [50]', "between 0 and 1"),
        ('kind = "count"; top = 5', "takes no `top`"),
        ('kind = "cuont"', "Did you mean 'count'"),
        ('kind = "count"; where = ["city = Oslo or Lima"]', "seems to list values"),
        ('kind = "count"; where = ["city = Oslo, Lima"]', "seems to list values"),
        ('kind = "count"; where = ["sex = f and city in Oslo"]', "List them apart"),
        ('kind = "count"; where = ["age"]', "Write conditions"),
        ('kind = "count"; where = ["age > 1,5"]', "plain number"),
        ('kind = "count"; where = ["sex = f and age > 4"]', "List them apart"),
        ('kind = "count"; group_by = "sex"', "go together"),
        ('kind = "count"; last_days = 7', "time_column"),
        ('kind = "count"; time_column = "t"; since = "01/02/2025"', "year first"),
        ('kind = "count"; time_column = "t"; since = 2025-02-01; until = 2025-01-01', "must come before"),
        ('kind = "count"; unit = "row"; max_rows = 3', "Remove it"),
        ('kind = "heavy_hitters"; column = "x"; top = 200; max_length = 128', "Lower one"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_bad_query_is_refused_with_its_cure(text, cure):
    with pytest.raises(EdgefedError, match=cure):
        parse(text)


@pytest.mark.parametrize(
    "change",
    [
        {"index": 4, "live": [1]},
        {"index": -1},
        {"index": 1},
        {"live": [1]},
        {"index": 1, "live": [3, 3]},
        {"index": 1, "live": [2048]},
        {"index": 1, "live": [2**63]},
        {"index": 1, "live": list(range(65))},
        {"index": 3, "live": [0], "strings": ["x" * 33]},
        {"index": 3, "live": [1], "strings": ["x"]},
        {"asked_at": float("nan")},
        {"query": {"kind": "moments", "columns": ["x"]}},
    ],
)
def test_a_device_refuses_a_stage_that_its_query_cannot_reach(change):
    honest = {"query": {"kind": "heavy_hitters", "column": "x"}, "noised": True, "asked_at": 0.0, "seed": b""}
    records.unpack(records.pack(honest), Question)
    with pytest.raises(BadMessage):
        records.unpack(records.pack(honest | change), Question)


def test_totals_of_another_shape_are_refused():
    with pytest.raises(BadSum):
        Inquiry(Query(kind="count"), noised=False, asked_at=0, seed=b"").conclude({}, {}, 3)
