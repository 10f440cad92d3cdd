# Prefloop on a CPU: `docker compose up`. Read the keys with `docker compose exec api prefloop keys`.
# Choices go in .env (see .env.example), and docs/operations/compose.md has the rest.
name: prefloop

x-logging: &logging
  driver: json-file
  options: {max-size: 20m, max-file: "5"}

x-prefloop: &prefloop
  pull_policy: never  # no registry holds these images, so one of the same name would be a stranger's
  init: true
  restart: unless-stopped
  logging: *logging
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  env_file:
    - {path: .env, required: false}

# Each image is built by one service, on which its other users depend: so it is built once, whichever service is started.
x-api-image: &api-image ${COMPOSE_PROJECT_NAME}-api:local
x-worker-image: &worker-image ${COMPOSE_PROJECT_NAME}-worker:local

# Addresses inside the containers. They win over .env, which may also serve a client on the host.
x-paths: &paths
  PREFLOOP_HOME: /var/lib/prefloop
  PREFLOOP_KEYS_FILE: /var/lib/prefloop/keys.json

x-models: &models
  PREFLOOP_REWARD_URL: http://reward-server:8001
  PREFLOOP_MODEL_CACHE: /var/cache/prefloop/hub
  PREFLOOP_STORAGE_CACHE: /var/cache/prefloop  # not the home, which the reward server cannot write
  HF_HOME: /var/cache/prefloop
  HF_TOKEN:

x-store: &store
  PREFLOOP_DATABASE_URL: postgresql://prefloop@postgres:5432/prefloop
  PGPASSFILE: /etc/prefloop/pgpass
  PREFLOOP_BROKER_URL: redis://:${REDIS_PASSWORD:-}@redis:6379/0

services:
  # Generates the access keys and the database's password at the first start, and keeps them after that.
  keys:
    <<: *prefloop
    image: *api-image
    build: {context: ., target: api}
    restart: "no"
    command:
      - sh
      - -euc
      - |
        prefloop keys --quiet
        umask 077
        cd /etc/prefloop
        test -s postgres-password || python -c "import secrets; print(secrets.token_hex(24))" > postgres-password
        test -s pgpass || echo "*:*:*:*:$$(cat postgres-password)" > pgpass
        echo "Read the access keys with: docker compose exec api prefloop keys"
    environment: *paths
    volumes:
      - home:/var/lib/prefloop
      - secrets:/etc/prefloop
    networks: [store]

  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    logging: *logging
    environment:
      POSTGRES_USER: prefloop
      POSTGRES_DB: prefloop
      POSTGRES_PASSWORD_FILE: /etc/prefloop/postgres-password
    volumes:
      - postgres:/var/lib/postgresql/data
      - secrets:/etc/prefloop:ro
    networks: [store]
    shm_size: 256mb
    stop_grace_period: 60s
    healthcheck:
      # Over TCP, since the image's first start runs a passing server on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, prefloop]
      interval: 5s
      timeout: 5s
      start_period: 60s
    depends_on:
      keys: {condition: service_completed_successfully}

  redis:
    image: redis:7-alpine
    restart: unless-stopped
    logging: *logging
    command: [redis-server, --appendonly, "yes", --protected-mode, "no", --requirepass, "${REDIS_PASSWORD:-}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-}
    volumes:
      - redis:/data
    networks: [store]
    healthcheck:
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]
      interval: 5s
      timeout: 5s
      start_period: 30s

  migrate:
    <<: *prefloop
    image: *api-image
    restart: "no"
    command: [prefloop, migrate]
    environment:
      <<: [*paths, *store]
    volumes:
      - home:/var/lib/prefloop
      - secrets:/etc/prefloop:ro
    networks: [store]
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *prefloop
    image: *api-image
    command: [prefloop, api, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: [*paths, *models, *store]
    ports:
      - ${API_ADDRESS:-127.0.0.1}:${API_PORT:-8000}:8000
    volumes:
      - home:/var/lib/prefloop
      - cache:/var/cache/prefloop
      - secrets:/etc/prefloop:ro
    networks: [default, store]
    stop_grace_period: 35s
    healthcheck:
      test: [CMD, prefloop, health, api, --port, "8000"]
      interval: 10s
      timeout: 10s
      start_period: 60s
    depends_on:
      migrate: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}

  worker:
    <<: *prefloop
    image: *worker-image
    command: [prefloop, worker]
    environment:
      <<: [*paths, *models, *store]
      WANDB_API_KEY:
      PREFLOOP_OUTSIDE_REWARD_KEYS:
      PREFLOOP_STOP_GRACE_SECONDS: ${PREFLOOP_STOP_GRACE_SECONDS:-300}
    volumes:
      - home:/var/lib/prefloop
      - cache:/var/cache/prefloop
      - secrets:/etc/prefloop:ro
    networks: [default, store]
    shm_size: ${WORKER_SHM_SIZE:-8gb}
    # Longer than the trainer's time to save a checkpoint, so that the worker can queue its job again.
    stop_grace_period: ${WORKER_STOP_GRACE:-330s}
    healthcheck:
      test: [CMD, prefloop, health, worker]
      interval: 30s
      timeout: 30s
      start_period: 60s
    # Services stop in the reverse order, so these outlast a job that is saving.
    depends_on:
      migrate: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
      reward-server: {condition: service_started}

  reward-server:
    <<: *prefloop
    image: *worker-image
    build:
      context: .
      target: worker
      args:
        TORCH_INDEX_URL: ${CPU_TORCH_INDEX_URL:-}
    command: [prefloop, reward-server, --host, 0.0.0.0, --port, "8001"]
    environment:
      <<: [*paths, *models]
      OMP_WAIT_POLICY: PASSIVE  # spinning threads would take the cores from a trainer
    ports:
      - ${REWARD_ADDRESS:-127.0.0.1}:${REWARD_PORT:-8001}:8001
    volumes:
      - home:/var/lib/prefloop:ro
      - cache:/var/cache/prefloop
    stop_grace_period: 35s
    healthcheck:
      test: [CMD, prefloop, health, reward-server, --port, "8001"]
      interval: 10s
      timeout: 10s
      start_period: 30m  # a default model is downloaded first
    depends_on:
      keys: {condition: service_completed_successfully}

networks:
  store:
    internal: true

volumes:
  home:  # datasets, checkpoints, models and the access keys
  cache:  # downloads from the hub, compiled GPU kernels, and copies from a bucket
  secrets:  # the database's password
  postgres:
  redis:
