# DPO on UltraFeedback's pairs.
kind: dpo
name: llama-ultrafeedback
model:
  base: meta-llama/Llama-3.1-8B-Instruct
  lora: {r: 16, alpha: 32}
  gradient_checkpointing: auto
data:
  train: {hub: HuggingFaceH4/ultrafeedback_binarized, split: train_prefs}
  eval: {hub: HuggingFaceH4/ultrafeedback_binarized, split: test_prefs}
  max_length: 2048
dpo:
  beta: 0.05
  sft_weight: 0.1               # keeps the chosen replies from falling with the rejected ones
generation: {max_new_tokens: 512}
train: {batch_size: 64, learning_rate: 1.0e-5, schedule: cosine, warmup_ratio: 0.1}
