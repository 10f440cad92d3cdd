# Which of two Hacker News comments on the same story ranks higher?
# The base is gated: accept its terms on the hub, and set HF_TOKEN for the worker and the reward server.
kind: reward_model
name: hn-comments-rm
model:
  base: meta-llama/Llama-3.1-8B
  lora: {r: 8, alpha: 16}
  dtype: bfloat16
  gradient_checkpointing: auto
  liger: true
data:
  # Each column holds a whole text. The start that the two share becomes the prompt, and is computed once.
  train:
    hub: OpenPipe/best-hn-comment-pairs-v1
    split: train
    columns: {chosen: chosen_prompt, rejected: rejected_prompt}
  eval:
    hub: OpenPipe/best-hn-comment-pairs-v1
    split: validation
    columns: {chosen: chosen_prompt, rejected: rejected_prompt}
  max_length: 4096
train:
  epochs: 1
  batch_size: 16
  learning_rate: 5.0e-5
  warmup_steps: 100
# wandb: {project: hn-comments}
