"""Make the made-up orders of examples/orders: `python scripts/make_orders.py`."""

import json
import random
from pathlib import Path

FILE = Path(__file__).resolve().parents[1] / "examples/orders/orders.jsonl"
ROWS = 400

CITIES = "Lisbon Oslo Cairo Lima Tokyo Dublin Madrid Berlin Seoul Toronto Vienna Prague Athens Sydney Denver".split()  # noqa: SIM905
GOODS = ["lamps", "chairs", "books", "kettles", "tents", "mirrors", "pillows", "clocks"]
SENTENCES = [
    "Please send {count} {item} to {city}.",
    "Our shop in {city} needs {count} {item}.",
    "We would like {count} more {item} for the {city} office.",
    "{city} has run out of {item}, so ship {count}.",
]
TASK = 'Write this order as JSON with the keys "city", "item" and "count".'


def main() -> None:
    generator, rows = random.Random(0), {}
    while len(rows) < ROWS:
        order = {
            "city": generator.choice(CITIES),
            "item": generator.choice(GOODS),
            "count": generator.randrange(2, 100),
        }
        sentence = generator.choice(SENTENCES).format(**order)
        rows[sentence] = {"prompt": f"{sentence}\n{TASK}", "order": order}
    FILE.write_text("".join(f"{json.dumps(row)}\n" for row in rows.values()))


if __name__ == "__main__":
    main()
