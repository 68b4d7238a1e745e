# cp .env.example .env, choose a model there, then: docker compose up --build --scale worker=3
name: turnfold

x-connections: &connections
  TURNFOLD_DATABASE_URL: postgresql://turnfold:${POSTGRES_PASSWORD:-turnfold}@postgres:5432/turnfold
  TURNFOLD_REDIS_URL: redis://:${REDIS_PASSWORD:-turnfold}@redis:6379/0

x-turnfold: &turnfold
  build:
    context: .
    args:
      EXTRAS: flower,server${TURNFOLD_ENCODER:+,semantic}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-after-migration: &after-migration
  migrate:
    condition: service_completed_successfully
  redis:
    condition: service_healthy

x-checks: &checks
  interval: 5s
  timeout: 5s
  retries: 5
  start_period: 30s

services:
  postgres:
    image: postgres:18
    # The role shares the schema's name, so by default an application's tables would land in ours.
    command: [postgres, -c, search_path=public]
    restart: unless-stopped
    environment:
      POSTGRES_USER: turnfold
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-turnfold}
      POSTGRES_DB: turnfold
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      <<: *checks
      # Over TCP: the temporary server that sets up a new volume listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=turnfold]

  redis:
    image: redis:8
    restart: unless-stopped
    # Nothing is saved: Redis only wakes workers.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:-turnfold}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-turnfold}
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  migrate:
    <<: *turnfold
    command: [turnfold, migrate]
    environment: *connections
    depends_on:
      postgres:
        condition: service_healthy

  # No name and no published port, so that it scales.
  worker:
    <<: *turnfold
    command: [turnfold, worker]
    # A worker that stalls ends itself, and relies on this.
    restart: unless-stopped
    stop_grace_period: 30s
    env_file:
      - path: .env
        required: false
    environment:
      <<: *connections
      TURNFOLD_METRICS_HOST: 0.0.0.0
      TURNFOLD_METRICS_PORT: "9464"
      # With no value here, these come from the shell or .env, or stay unset.
      TURNFOLD_MODEL:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
    extra_hosts: ["host.docker.internal:host-gateway"]
    depends_on: *after-migration
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/health', timeout=4)"]

  # For a key: docker compose exec server turnfold key create --tenant NAME
  server:
    <<: *turnfold
    command: [turnfold, serve, --host, 0.0.0.0, --port, "8400"]
    restart: unless-stopped
    stop_grace_period: 30s
    env_file:
      - path: .env
        required: false
    environment:
      <<: *connections
      TURNFOLD_UPSTREAM_URL:
      TURNFOLD_UPSTREAM_KEY:
    extra_hosts: ["host.docker.internal:host-gateway"]
    ports: ["127.0.0.1:${SERVER_PORT:-8400}:8400"]
    depends_on: *after-migration
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8400/health', timeout=4)"]

  flower:
    <<: *turnfold
    # Flower can shut workers down, so it never gets a default password.
    command:
      - sh
      - -c
      - |
        if [ -z "$$PASSWORD" ]; then
          PASSWORD=$$(python -c 'import secrets; print(secrets.token_hex(12))')
          echo "FLOWER_PASSWORD is not set. Until the next start, log in as turnfold with $$PASSWORD"
        fi
        export FLOWER_BASIC_AUTH="turnfold:$$PASSWORD"
        exec celery -A turnfold.worker flower --tasks-columns=name,args,state,result,runtime,received,worker
    restart: unless-stopped
    environment:
      <<: *connections
      PASSWORD: ${FLOWER_PASSWORD:-}
    ports: ["127.0.0.1:${FLOWER_PORT:-5555}:5555"]
    depends_on: *after-migration
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5555/healthcheck', timeout=4)"]

volumes:
  postgres:
