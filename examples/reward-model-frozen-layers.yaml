# No adapters: the last layers and the head are tuned in full, and the lower layers stay frozen.
kind: reward_model
name: ultrafeedback-rm
model:
  base: Qwen/Qwen2.5-1.5B
  train_last_layers: 8
  head_init_scale: 0.1
  format: vicuna
data:
  train: {hub: HuggingFaceH4/ultrafeedback_binarized, split: train_prefs}
  # Each set gets its own metrics and calibration plot. The first decides which checkpoint is best.
  eval:
    ultrafeedback: {hub: HuggingFaceH4/ultrafeedback_binarized, split: test_prefs}
    helpful-harmless: {hub: Anthropic/hh-rlhf, split: test}
  max_length: 2048
reward_model: {center_coef: 0.01}
train:
  epochs: 1
  batch_size: 64
  learning_rate: 1.0e-5
  schedule: cosine
  min_lr_ratio: 0.1             # the rate ends at 1.0e-6
  warmup_ratio: 0.03
  adam_betas: [0.9, 0.95]
  weight_decay: 1.0e-6
evaluation: {max_rows: 2000}
