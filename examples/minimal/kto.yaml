# Tune a language model on thumbs up and down, with no reward model.
kind: kto
name: film-kto
model: {base: distilbert/distilgpt2, lora: {r: 16, alpha: 32}}
data: {train: ../../services/prefloop/demo/data/thumbs.csv}
generation: {max_new_tokens: 16}
train: {learning_rate: 5.0e-4}
