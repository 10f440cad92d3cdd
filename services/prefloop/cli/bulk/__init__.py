"""The parts of `prefloop score` and `generate --file`: reading rows, sending them and writing them out."""
