"""An engine that says yes where the record's lactate is above the number in the model's name.

supmimic evaluate BENCH --plugin examples/own_engine.py --model lactate/4

A request with `max_tokens` wants text, which fits `request.schema` if there is one. Any other wants
the probabilities of `request.words` as the next token: yes and no, or a capital letter for each
choice, as in `Reply(text).with_masses({"A": 0.7, "B": 0.2})`. Raise a failure as `SupmimicError`,
and quote no prompt in it.
"""

import re

from supmimic.engines import ENGINES, Engine, Reply


class Lactate(Engine):
    prefix = "lactate"
    in_process = True  # no prompt leaves this process

    def start(self, requests):
        self.limit = float(self.name)  # load weights or connect here, not in __init__

    def stream(self, requests):
        for position, request in enumerate(requests):
            found = re.search(r"Lactate[^:\n]*: ([\d.]+)", request.messages[-1]["content"])
            p = 0.9 if found and float(found[1]) > self.limit else 0.1
            yield {position: Reply("Yes" if p > 0.5 else "No", yes_mass=p, no_mass=1 - p)}


ENGINES["lactate"] = Lactate
