# Teach a language model the chosen side of pairs. Chat logs work the same way.
kind: sft
name: film-sft
model: {base: distilbert/distilgpt2, lora: {r: 16, alpha: 32}}
data: {train: ../../services/prefloop/demo/data/pairs.jsonl}
generation: {max_new_tokens: 32}
train: {learning_rate: 5.0e-4}
