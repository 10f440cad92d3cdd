# Learn which continuation of a film review is the more positive.
kind: reward_model
name: film-rm
model: {base: sentence-transformers/all-MiniLM-L6-v2}
data: {train: ../../services/prefloop/demo/data/pairs.jsonl, eval_fraction: 0.2}
train: {epochs: 2, batch_size: 16, learning_rate: 1.0e-4}
