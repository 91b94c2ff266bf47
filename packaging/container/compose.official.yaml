# Hermes's official image, unchanged, beside the daemon:
#   docker compose -f packaging/container/compose.official.yaml up -d --build
name: hermes

x-volumes: &volumes
  - home:/opt/data
  - socket:/run/hermesd

# The official image runs Hermes as user 10000, with its home in /opt/data.
x-hermesd: &hermesd
  build:
    context: ../..
    dockerfile: packaging/container/Containerfile
    target: hermesd
    args:
      USER_ID: "10000"
      DATA: /opt/data
  volumes: *volumes
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  hermesd:
    <<: *hermesd
    restart: unless-stopped
    stop_grace_period: 90s

  # Puts the bridge and the loaders into the home, and exits.
  setup:
    <<: *hermesd
    entrypoint: [hermesctl, setup, --service, external]
    healthcheck:
      disable: true
    depends_on: [hermesd]

  gateway:
    image: nousresearch/hermes-agent
    command: [gateway, run]
    volumes: *volumes
    restart: unless-stopped
    depends_on:
      setup:
        condition: service_completed_successfully

volumes:
  home:
  socket:
