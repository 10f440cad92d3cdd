# A hub reward model on two data sets, with accuracy for each value of RewardBench's `subset` column.
# UltraFeedback has no such column, which the job says in a warning.
kind: evaluate
model: {base: Skywork/Skywork-Reward-V2-Qwen3-0.6B}
data:
  eval:
    reward-bench: {hub: allenai/reward-bench, split: filtered}
    ultrafeedback: {hub: HuggingFaceH4/ultrafeedback_binarized, split: test_prefs}
  max_length: 4096
evaluation: {subset_column: subset}
