# PPO against two rewards: a reward model, and a rule that keeps the replies from simply growing longer.
# The base is gated: accept its terms on the hub, and set HF_TOKEN for the worker.
kind: ppo
name: dove-assistant
model:
  base: meta-llama/Llama-3.1-8B-Instruct
  lora: {r: 16, alpha: 32}
  gradient_checkpointing: auto
data:
  train: {hub: LDJnr/Pure-Dove}
  long_rows: drop               # a prompt of more than 125 tokens is left out, and counted
generation: {max_prompt_length: 125, max_new_tokens: 512}
rewards:
  - {name: quality, model: Skywork/Skywork-Reward-V2-Qwen3-0.6B, normalize: true}
  - {name: length, rule: length, target_length: 200, weight: 0.5}
ppo:
  kl_coef: 0.2                  # the first value; it then adapts to hold the KL near the target
  kl_target: 6
  missing_eos_penalty: 1.0
train: {epochs: 1, batch_size: 32, learning_rate: 1.5e-5}
