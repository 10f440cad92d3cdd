# Make the live model write what the reward model likes. The classifier only judges; PPO never trains on it.
kind: ppo
name: demo-bot
model:
  base: demo-bot@prod
  lora: {r: 16, alpha: 32}
data:
  train: ../data/prompts.txt
  eval: ../data/held_out.csv
rewards:
  - {model: demo-reward, normalize: true}
judge: {model: distilbert/distilbert-base-uncased-finetuned-sst-2-english, label: POSITIVE}
generation: {max_new_tokens: 16}
ppo: {kl_coef: 0.05, epochs: 2, minibatch_size: 16}
train: {max_steps: 14, batch_size: 32, learning_rate: 4.0e-4, eval_every: 14}
promote: {alias: prod, when: better}
