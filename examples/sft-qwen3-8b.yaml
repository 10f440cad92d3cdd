# SFT on chat logs with tool calls and reasoning, mixed with Open Assistant's preferred replies.
kind: sft
name: qwen3-support
model:
  base: Qwen/Qwen3-8B
  lora: {r: 16, alpha: 32}
  quantization: 4bit
  gradient_checkpointing: auto
data:
  train:
    mix:
      # Put your own logs here, or {file: logs.jsonl, repeat: 3}. A row has `messages`, and may have `tools`.
      - {hub: your-account/support-logs, repeat: 3}
      - {hub: OpenAssistant/oasst1, split: train}
  eval: {hub: OpenAssistant/oasst1, split: validation}
  max_length: 4096
sft: {train_on: assistant}
train: {schedule: cosine, warmup_ratio: 0.03}
