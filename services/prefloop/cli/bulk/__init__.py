"""The parts of `prefloop score`: reading rows, scoring them and writing them out."""
