# A PostgreSQL server for `hermesctl sync`, with a certificate of its own. docs/reference/sync.md has the steps.
#
#   SYNC_HOST=db.example.com PGPASSWORD=... docker compose -f compose.sync.yaml up -d
name: hermesd-sync

services:
  # Runs once. SYNC_HOST is the name or the IPv4 address by which your machines reach this one.
  certificate:
    image: postgres:17
    environment:
      SYNC_HOST: ${SYNC_HOST:?the name or address of this machine}
    volumes: ["tls:/tls"]
    entrypoint: [bash, -euc]
    command:
      - |
        cd /tls
        test -e server.crt && exit
        kind=DNS
        [[ $$SYNC_HOST =~ ^[0-9.]+$$ ]] && kind=IP
        openssl req -x509 -nodes -days 3650 -newkey rsa:3072 -subj /CN=hermesd-sync \
          -addext "subjectAltName=$$kind:$$SYNC_HOST" -keyout server.key -out server.crt
        printf 'local all all trust\nhostssl all all all scram-sha-256\n' > pg_hba.conf
        chown postgres server.key

  postgres:
    image: postgres:17
    depends_on:
      certificate: {condition: service_completed_successfully}
    environment:
      POSTGRES_USER: hermes
      POSTGRES_PASSWORD: ${PGPASSWORD:?a long random password}
    command: [postgres, --ssl=on, --ssl_cert_file=/tls/server.crt, --ssl_key_file=/tls/server.key, --hba_file=/tls/pg_hba.conf]
    ports: ["5432:5432"]
    volumes: ["data:/var/lib/postgresql/data", "tls:/tls:ro"]
    restart: unless-stopped

volumes:
  data:
  tls:
