# KTO on Open Assistant's conversation trees. Ranked replies become desirable and undesirable rows.
kind: kto
name: mistral-oasst
model:
  base: mistralai/Mistral-7B-v0.1
  lora: {r: 16, alpha: 16, targets: all-linear}
  format: chatml                # adds ChatML's tokens, whose embeddings are trained with the adapters
  gradient_checkpointing: auto
data:
  train: {hub: OpenAssistant/oasst1, split: train}
  eval: {hub: OpenAssistant/oasst1, split: validation}
  max_length: 2048
kto: {beta: 0.1}
train:
  epochs: 2
  learning_rate: 5.0e-7
  schedule: cosine
  warmup_ratio: 0.1
# Put your own account here. The worker's HF_TOKEN must be able to write to it.
push_to_hub: {repo: your-account/mistral-oasst, private: true}
