# Are the replies of ppo.yaml's policy more positive than its starting model's, on openings that neither has seen?
kind: evaluate
model: {base: film-ppo}
data: {eval: ../../services/prefloop/demo/data/held_out.csv}
judge: {model: distilbert/distilbert-base-uncased-finetuned-sst-2-english, label: POSITIVE}
generation: {max_new_tokens: 16}
