"""An application that lends its own data to the fleet, and predicts with what the fleet has learnt.

Run it with a token from `edgefed invite`, then submit a task whose [data] name is "points".
"""

import sys
from queue import SimpleQueue

import numpy as np

from edge_agent import Agent, Event, enroll

x = np.random.default_rng().standard_normal((200, 8))
y = np.stack([x.sum(axis=1), x[:, 0]], axis=1)
events: SimpleQueue[Event] = SimpleQueue()

enroll(sys.argv[1])
with Agent(datasets={"points": lambda: (x, y)}, on_event=events.put) as agent:
    while (event := events.get()).kind != "round_finished":
        print(event.message)
    print("Prediction:", agent.predict(event.task or "", x[:1]))
