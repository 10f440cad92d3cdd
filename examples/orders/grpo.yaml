# Teach a small chat model to turn an order into JSON, checked by check.py. It needs PREFLOOP_ALLOW_REWARD_CODE=1.
kind: grpo
name: orders
model: {base: HuggingFaceTB/SmolLM2-135M-Instruct, lora: {r: 16, alpha: 32}}
data: {train: orders.jsonl, eval_fraction: 0.15}
rewards:
  - {python: check.py:order_as_json}
generation: {max_new_tokens: 32, system_prompt: Reply with JSON only.}
grpo: {group_size: 8, pass_k: 4}
train: {max_steps: 20, batch_size: 8, learning_rate: 4.0e-4, eval_every: 10}
