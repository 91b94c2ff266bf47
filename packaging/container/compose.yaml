# docker compose -f packaging/container/compose.yaml up -d
name: hermes

# Named volumes, because a folder shared from a macOS or Windows host holds neither a socket nor a lock.
# Both containers mount them at the same paths and run as the same user.
x-volumes: &volumes
  - home:/data
  - socket:/run/hermesd

services:
  hermesd:
    build:
      context: ../..
      dockerfile: packaging/container/Containerfile
      target: hermesd
    volumes: *volumes
    restart: unless-stopped
    stop_grace_period: 90s
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  gateway:
    build:
      context: ../..
      dockerfile: packaging/container/Containerfile
      target: hermes
    volumes: *volumes
    restart: unless-stopped
    init: true
    depends_on: [hermesd]

volumes:
  home:
  socket:
