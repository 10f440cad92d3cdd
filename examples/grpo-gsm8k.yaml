# GRPO on school maths. The `math` rule reads GSM8K's worked answers as they are.
kind: grpo
name: maths
model:
  base: Qwen/Qwen2.5-1.5B-Instruct
  lora: {r: 16, alpha: 32}
  gradient_checkpointing: auto
data:
  train: {hub: openai/gsm8k, config: main}
  eval: {hub: openai/gsm8k, config: main, split: test}
generation:
  max_prompt_length: 384
  max_new_tokens: 512
  system_prompt: Think step by step, and put the final answer in \boxed{}.
rewards:
  - {rule: math, column: answer}    # the first reward decides what passes
  - {name: length, trl: get_soft_overlong_punishment, options: {max_completion_len: 512, soft_punish_cache: 128}}
grpo: {group_size: 8, minibatch_size: 128}
train: {epochs: 1, batch_size: 32, learning_rate: 2.0e-5}
