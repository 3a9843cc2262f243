# Shunter with Valkey. In this folder, with both keys in the environment:
#   docker compose up --build
services:
  shunter:
    build:
      context: ../..
      dockerfile: examples/deploy/Dockerfile
    ports: ["11435:11435"]
    environment:
      ADMIN_KEY: ${ADMIN_KEY:?Set ADMIN_KEY to a long random text}
      TEAM_KEY: ${TEAM_KEY:?Set TEAM_KEY to a long random text}
    volumes:
      # The folder and not the file: an editor replaces the file, which a mount would not follow.
      - ./config:/etc/shunter:ro
      - models:/data
    stop_grace_period: 90s  # longer than `drain_seconds`
    restart: unless-stopped
    depends_on:
      valkey: {condition: service_healthy}

  valkey:  # it has no password, so publish no port of it
    image: valkey/valkey:8
    command: [valkey-server, --appendonly, "yes"]
    volumes: ["state:/data"]
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 5s
    restart: unless-stopped

volumes:
  models:
  state:
