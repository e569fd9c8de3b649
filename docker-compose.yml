# A production installation. docs/deployment.md says how to start and scale it.
name: weighbridge

x-settings: &settings
  WEIGHBRIDGE_DATABASE_URL: postgresql://weighbridge@postgres:5432/weighbridge
  PGPASSWORD: ${POSTGRES_PASSWORD:?Set it in .env, as docs/deployment.md shows}
  WEIGHBRIDGE_BROKER_URL: redis://:${REDIS_PASSWORD:?Set it in .env, as docs/deployment.md shows}@redis:6379/0
  # Those without a value are passed on from .env or the shell, if they are set there.
  WEIGHBRIDGE_BLOB_URL:
  WEIGHBRIDGE_PUBLIC_URL:
  WEIGHBRIDGE_OIDC_ISSUER:
  WEIGHBRIDGE_OIDC_CLIENT_ID:
  WEIGHBRIDGE_OIDC_GROUPS:
  WEIGHBRIDGE_OIDC_GROUPS_CLAIM:
  WEIGHBRIDGE_OIDC_SCOPES:
  WEIGHBRIDGE_OIDC_LOGIN_HOURS:
  WEIGHBRIDGE_WEBHOOK_ALLOW:
  WEIGHBRIDGE_MAX_UPLOAD_BYTES:
  WEIGHBRIDGE_AUDIT_SECONDS:
  WEIGHBRIDGE_AUDIT_MEMORY_BYTES:
  WEIGHBRIDGE_AUDIT_CONCURRENCY:
  WEIGHBRIDGE_LARGE_AUDIT_BYTES:
  WEIGHBRIDGE_LEASE_SECONDS:
  WEIGHBRIDGE_CLIENT_SECONDS:
  WEIGHBRIDGE_LOG_LEVEL:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:
  AWS_CA_BUNDLE:
  AWS_REQUEST_CHECKSUM_CALCULATION:
  AWS_RESPONSE_CHECKSUM_VALIDATION:

x-weighbridge: &weighbridge
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Requests under way get 30 seconds, and deliveries 15.
  stop_grace_period: 40s
  environment: *settings
  volumes:
    - blobs:/var/lib/weighbridge/blobs
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-checks: &checks
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 60s

x-worker-check: &worker-check
  <<: *checks
  test: [CMD-SHELL, 'find "$$WEIGHBRIDGE_DATA_DIR/heartbeat" -mmin -1 | grep -q .']

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    # The web service and each worker may open 20 connections.
    command: [postgres, -c, max_connections=300]
    shm_size: 256mb
    environment:
      POSTGRES_USER: weighbridge
      POSTGRES_DB: weighbridge
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env, as docs/deployment.md shows}
    volumes:
      - database:/var/lib/postgresql
    healthcheck:
      <<: *checks
      # Over TCP: while the image sets a new database up, a temporary server answers on the Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, weighbridge]

  redis:
    image: redis:8
    restart: unless-stopped
    # It saves nothing: the queue is in PostgreSQL, and a message only tells workers to look.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?Set it in .env, as docs/deployment.md shows}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Set it in .env, as docs/deployment.md shows}
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]

  migrate:
    <<: *weighbridge
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  web:
    <<: *weighbridge
    command: [serve, --host, 0.0.0.0, --port, "8470"]
    environment:
      <<: *settings
      WEIGHBRIDGE_ADMIN_TOKEN: ${WEIGHBRIDGE_ADMIN_TOKEN:?Set it in .env, as docs/deployment.md shows}
      # Never for a worker, whose sandboxes open untrusted files.
      WEIGHBRIDGE_SIGNING_KEY:
      WEIGHBRIDGE_OIDC_CLIENT_SECRET:
    ports:
      - ${WEIGHBRIDGE_PUBLISH:-127.0.0.1:8470}:8470
    healthcheck:
      <<: *checks
      test:
        - CMD
        - python
        - -c
        - import httpx; httpx.get("http://127.0.0.1:8470/readyz", timeout=9, trust_env=False).raise_for_status()

  audits:
    <<: *weighbridge
    command: [worker, --queue, audits]
    healthcheck: *worker-check

  webhooks:
    <<: *weighbridge
    command: [worker, --queue, webhooks]
    healthcheck: *worker-check

volumes:
  blobs:
  database:
