# Remit on one host, with TLS between its containers: ./make-secrets, then docker compose up.
name: remit

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-server: &server
  <<: *confined
  build: { context: ../.., dockerfile: deploy/Dockerfile, target: remit }
  restart: unless-stopped
  # A sidecar gives open calls 25 s, then ships its ledger.
  stop_grace_period: 35s

x-sample: &sample
  <<: *confined
  build: { context: ../.., dockerfile: deploy/Dockerfile, target: sample }

x-database: &database
  REMIT_DATABASE_URL: postgres://remit:${DATABASE_PASSWORD:?run ./make-secrets}@postgres:5432/remit?sslmode=require
  # Our own authority, beside the public ones.
  SSL_CERT_FILE: /run/secrets/ca.crt
  SSL_CERT_DIR: /etc/ssl/certs
  REMIT_MONITOR_LISTEN: 0.0.0.0:9464

x-sidecar: &sidecar
  REMIT_ADMIN_URL: https://admin:7400
  REMIT_CA_FILE: /run/secrets/ca.crt
  REMIT_TOKEN_FILE: /run/remit/sidecar/token
  REMIT_STATE_DIR: /var/lib/remit
  REMIT_SECRET_OPENAI: ${OPENAI_API_KEY:?set OPENAI_API_KEY to your model provider's key}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    # PostgreSQL accepts only a key that no other user can read.
    entrypoint:
      - sh
      - -c
      - install -o postgres -m 600 /run/secrets/postgres.key /run/postgres.key && exec docker-entrypoint.sh "$$@"
      - sh
    command:
      - postgres
      - --ssl=on
      - --ssl_cert_file=/run/secrets/postgres.crt
      - --ssl_key_file=/run/postgres.key
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./make-secrets}
      DATABASE_PASSWORD: ${DATABASE_PASSWORD:?run ./make-secrets}
    secrets: [postgres.crt, postgres.key]
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./database.sql:/docker-entrypoint-initdb.d/database.sql:ro
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    # It keeps nothing on disk, since PostgreSQL has every job.
    command:
      - redis-server
      - --port
      - "0"
      - --tls-port
      - "6379"
      - --tls-cert-file
      - /run/secrets/redis.crt
      - --tls-key-file
      - /run/secrets/redis.key
      - --tls-auth-clients
      - "no"
      - --requirepass
      - ${REDIS_PASSWORD:?run ./make-secrets}
      - --save
      - ""
    secrets: [redis.crt, redis.key]

  admin:
    <<: *server
    command: [admin]
    environment:
      <<: *database
      REMIT_LISTEN: 0.0.0.0:7400
      REMIT_TLS_CERT: /run/secrets/admin.crt
      REMIT_TLS_KEY: /run/secrets/admin.key
      REMIT_AUDIT_KEY_FILE: /run/secrets/audit.key
      REMIT_BOOTSTRAP_TOKEN: ${ADMIN_TOKEN:?run ./make-secrets}
    secrets: [ca.crt, admin.crt, admin.key, audit.key]
    ports: ["127.0.0.1:7400:7400"]
    depends_on:
      postgres: { condition: service_healthy }

  # Runs once: issues the sidecars' token, and releases the sample agent.
  register:
    <<: *sample
    command: [sh, /sample/register]
    environment:
      REMIT_URL: https://admin:7400
      REMIT_TOKEN: ${ADMIN_TOKEN:?run ./make-secrets}
      REMIT_FILE: /sample/remit.yaml
      SSL_CERT_FILE: /run/secrets/ca.crt
      MODEL_URL: ${MODEL_URL:-https://api.openai.com/v1}
      SIDECAR_TOKEN_FILE: /run/remit/sidecar/token
      AGENT_KEY_FILE: /run/remit/agent/key
    secrets: [ca.crt]
    volumes:
      - ./sample:/sample:ro
      - sidecar-token:/run/remit/sidecar
      - agent-key:/run/remit/agent
    depends_on: [admin]

  worker-sidecar:
    <<: *server
    command: [proxy]
    environment:
      <<: *sidecar
      REMIT_NAME: worker
      REMIT_LISTEN: 127.0.0.1:8080
      # The worker shares this network, and has 9464.
      REMIT_MONITOR_LISTEN: 0.0.0.0:9465
    secrets: [ca.crt]
    volumes:
      - worker-sidecar:/var/lib/remit
      - sidecar-token:/run/remit/sidecar:ro
    depends_on:
      register: { condition: service_completed_successfully }

  worker:
    <<: *server
    command: [worker]
    network_mode: service:worker-sidecar
    environment:
      <<: *database
      REMIT_REDIS_URL: rediss://:${REDIS_PASSWORD:?run ./make-secrets}@redis:6379
      REMIT_PROXY_URL: http://127.0.0.1:8080
    secrets: [ca.crt]
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_started }
      worker-sidecar: { condition: service_started, restart: true }

  # The agents' only way out.
  gateway:
    <<: *server
    command: [proxy]
    environment:
      <<: *sidecar
      REMIT_NAME: gateway
      REMIT_LISTEN: 0.0.0.0:8443
      REMIT_TLS_CERT: /run/secrets/gateway.crt
      REMIT_TLS_KEY: /run/secrets/gateway.key
      REMIT_MONITOR_LISTEN: 0.0.0.0:9464
    secrets: [ca.crt, gateway.crt, gateway.key]
    volumes:
      - gateway:/var/lib/remit
      - sidecar-token:/run/remit/sidecar:ro
    networks: [default, agents]
    depends_on:
      register: { condition: service_completed_successfully }

  agent:
    <<: *sample
    command: [sh, /sample/agent]
    environment:
      OPENAI_BASE_URL: https://gateway:8443/openai
      KEY_FILE: /run/remit/agent/key
      MODEL: ${MODEL:-gpt-4o-mini}
      SSL_CERT_FILE: /run/secrets/ca.crt
    secrets: [ca.crt]
    volumes:
      - ./sample:/sample:ro
      - agent-key:/run/remit/agent:ro
    networks: [agents]
    depends_on: [gateway]

networks:
  agents: { internal: true }

volumes:
  postgres:
  worker-sidecar:
  gateway:
  sidecar-token:
  agent-key:

secrets:
  ca.crt: { file: secrets/ca.crt }
  audit.key: { file: secrets/audit.key }
  admin.crt: { file: secrets/admin.crt }
  admin.key: { file: secrets/admin.key }
  gateway.crt: { file: secrets/gateway.crt }
  gateway.key: { file: secrets/gateway.key }
  postgres.crt: { file: secrets/postgres.crt }
  postgres.key: { file: secrets/postgres.key }
  redis.crt: { file: secrets/redis.crt }
  redis.key: { file: secrets/redis.key }
