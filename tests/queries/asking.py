from edge_agent.core.queries import Inquiry, Query
from edge_agent.core.randomness import seeded
from edge_agent.data.scan import answer_from


def ask_folders(folders, *, asked_at=0.0, header=(), **keys):
    """The exact result over the dataset "log" in each folder."""
    inquiry = Inquiry(Query(**keys), noised=False, asked_at=asked_at, seed=b"seed")
    while question := inquiry.question:
        answers = [answer_from(path, "log", question, seeded(bytes(32)), columns=header) for path in folders]
        totals = {name: sum(answer[name] for answer in answers) for name in question.measures}
        inquiry.conclude(totals, dict.fromkeys(totals, 0.0), len(folders))
    return inquiry.result()
