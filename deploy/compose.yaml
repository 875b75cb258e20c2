# See docs/deployment.md. Needs PROJECT_DIR, POSTGRES_PASSWORD and TZ.
name: data-engine

x-dagster: &dagster
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      EXTRAS: ${EXTRAS:-s3}
  user: ${PROJECT_USER:-1000:1000}
  init: true
  restart: unless-stopped
  # Workers do not read .env themselves, and must see the same bucket and database as the code server.
  env_file:
    - path: ${PROJECT_DIR:?Set it to the absolute path of the project}/.env
      required: false
  environment:
    # The password is in these URLs, because libpq would offer PGPASSWORD to a flow's own database too.
    # The first names its driver, because SQLAlchemy's default is not the one that dagster-postgres installs.
    DAGSTER_POSTGRES_URL: postgresql+psycopg2://dagster:${POSTGRES_PASSWORD:?Choose a password of letters and digits}@postgres/dagster
    DATA_ENGINE_LEDGER: postgresql://dagster:${POSTGRES_PASSWORD:?Choose a password of letters and digits}@postgres/dagster
    # A container's clock is in UTC, whatever its host's is. Schedules with no timezone= follow this.
    TZ: ${TZ:?Set it to a time zone such as Europe/Berlin}
    DAGSTER_REDIS_URL: redis://redis:6379/0
    DAGSTER_CODE_HOST: code
    DAGSTER_CODE_PORT: "4000"
  # With files in a bucket and tables in Postgres, this holds only code and caches, and need not be shared.
  volumes:
    - ${PROJECT_DIR:?Set it to the absolute path of the project}:/project
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

services:
  # This makes or upgrades Dagster's tables before the other services start, so that they do not race to do it.
  migrate:
    <<: *dagster
    command: dagster instance migrate
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  code:
    <<: *dagster
    command: dagster code-server start --host 0.0.0.0 --port 4000 --module-name ${DEFINITIONS:-data_engine_dagster.definitions}

  webserver:
    <<: *dagster
    command: dagster-webserver --host 0.0.0.0 --port 3000 --workspace /opt/dagster/workspace.yaml
    ports:
      # The UI has no login. Reach it through an SSH tunnel, or a proxy that authenticates.
      - 127.0.0.1:3000:3000

  daemon:
    <<: *dagster
    command: dagster-daemon run --workspace /opt/dagster/workspace.yaml

  worker:
    <<: *dagster
    command: celery --app dagster_celery.app worker --queues dagster --concurrency 2 --loglevel INFO
    stop_grace_period: 2m
    deploy:
      replicas: 2

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: dagster
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a password of letters and digits}
    volumes:
      - history:/var/lib/postgresql/data
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username dagster
      interval: 5s
      retries: 12

  redis:
    image: redis:7
    restart: unless-stopped
    healthcheck:
      test: redis-cli ping
      interval: 5s
      retries: 12

volumes:
  history:
