# A first version, from thumbs up and down alone. It goes live with nothing to beat.
kind: kto
name: demo-bot
model:
  base: distilbert/distilgpt2
  lora: {r: 16, alpha: 32}
data:
  train: ../data/thumbs.csv
  eval: ../data/held_out.csv
judge: {model: distilbert/distilbert-base-uncased-finetuned-sst-2-english, label: POSITIVE}
generation: {max_new_tokens: 16}
train: {max_steps: 24, batch_size: 16, learning_rate: 3.0e-4, schedule: constant, eval_every: 24}
promote: {alias: prod, when: always}
