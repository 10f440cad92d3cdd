# Gives the worker and the reward server an NVIDIA GPU each, chosen by WORKER_GPU and REWARD_GPU in .env:
#   docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build

x-gpu-image: &gpu-image
  dockerfile: Dockerfile.gpu
  args:
    TORCH_INDEX_URL: ${GPU_TORCH_INDEX_URL:-}

services:
  worker:
    build: *gpu-image
    ulimits:
      memlock: -1  # NCCL pins memory
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["${WORKER_GPU:-0}"], capabilities: [gpu]}

  reward-server:
    build: *gpu-image
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["${REWARD_GPU:-1}"], capabilities: [gpu]}
