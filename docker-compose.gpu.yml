# Gives the worker and the reward server an NVIDIA GPU each, chosen by WORKER_GPU and REWARD_GPU in .env:
#   docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build

x-gpu-image: &gpu-image ${COMPOSE_PROJECT_NAME}-${GPU_BUILD_TARGET:-worker}:gpu

services:
  worker:
    image: *gpu-image
    ulimits:
      memlock: -1  # NCCL pins memory
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["${WORKER_GPU:-0}"], capabilities: [gpu]}

  reward-server:
    image: *gpu-image
    build:
      dockerfile: Dockerfile.gpu
      target: ${GPU_BUILD_TARGET:-worker}
      args:
        TORCH_INDEX_URL: ${GPU_TORCH_INDEX_URL:-}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["${REWARD_GPU:-1}"], capabilities: [gpu]}
