"""Sampling through a vLLM server that lives and dies with the trainer.

`engine` drives the rest: `export` writes weights, `process` runs the server, `client` speaks to it, and `probes`
prove that it has taken each update.
"""
