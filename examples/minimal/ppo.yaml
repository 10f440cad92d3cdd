# Tune a language model to please the reward model that reward-model.yaml publishes.
kind: ppo
name: film-ppo
model: {base: distilbert/distilgpt2, lora: {r: 16, alpha: 32}}
data: {train: ../../services/prefloop/demo/data/prompts.txt}
rewards: [{model: film-rm, normalize: true}]
generation: {max_new_tokens: 16}
train: {max_steps: 20, learning_rate: 4.0e-4}
