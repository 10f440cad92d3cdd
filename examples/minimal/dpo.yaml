# Tune the model that sft.yaml published on pairs, with no reward model.
kind: dpo
name: film-dpo
model: {base: film-sft, lora: {r: 16, alpha: 32}}
data: {train: ../../services/prefloop/demo/data/pairs.jsonl}
generation: {max_new_tokens: 32}
train: {learning_rate: 3.0e-4}
