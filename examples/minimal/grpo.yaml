# Tune a language model on how a classifier ranks each prompt's replies.
kind: grpo
name: film-grpo
model: {base: distilbert/distilgpt2, lora: {r: 16, alpha: 32}}
data: {train: ../../services/prefloop/demo/data/prompts.txt}
rewards: [{model: distilbert/distilbert-base-uncased-finetuned-sst-2-english, label: POSITIVE}]
generation: {max_new_tokens: 16}
grpo: {kl_coef: 0.05}
train: {max_steps: 20, learning_rate: 4.0e-4}
