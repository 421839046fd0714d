# Copy example.env to .env beside this file, and edit it. Then: docker compose -f cron/compose.yaml up -d
# Add --profile relay, record or watch for each of those that you need.
name: bucket-reconciler

x-service: &service
  image: bucket-reconciler:0.3.0
  pull_policy: never
  env_file: .env
  environment: { RECONCILER_MIGRATE: "false" }
  depends_on:
    migrate: { condition: service_completed_successfully }
  restart: unless-stopped
  stop_grace_period: 1m
  read_only: true
  cap_drop: [ALL]

services:
  migrate:
    <<: *service
    build: { context: .., dockerfile: cron/Dockerfile }
    pull_policy: build
    command: [migrate]
    depends_on: {}
    restart: on-failure:10
  reconcile:
    <<: *service
    command: [reconcile, --every, 5m]
  monitor:
    <<: *service
    command: [monitor, --listen, "0.0.0.0:9464"]
    environment:
      RECONCILER_MIGRATE: "false"
      # Other containers can reach it. Compose says that the token is missing, where the monitor would restart for ever.
      RECONCILER_MONITOR_TOKEN: ${RECONCILER_MONITOR_TOKEN:?set it in .env, to the output of openssl rand -hex 32}
    ports: ["127.0.0.1:9464:9464"]
  relay:
    <<: *service
    profiles: [relay]
    command: [relay, --listen, "0.0.0.0:8080"]
    ports: ["8080:8080"]
  record:
    <<: *service
    profiles: [record]
    command: [record, --broker]
  watch:
    <<: *service
    profiles: [watch]
    command: [watch, --listen, "0.0.0.0:9465"]
    ports: ["127.0.0.1:9465:9465"]
