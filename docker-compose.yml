# export WORKERS=4; docker compose up -d && docker compose run --rm build
x-service: &service
  build: {context: ., target: worker}
  init: true
  volumes: [data:/data]

x-job: &job
  <<: *service
  profiles: [jobs]
  depends_on:
    worker: {condition: service_healthy}

services:
  scheduler:
    <<: *service
    # The scheduler runs any code for whoever has this key, which it makes on its first start.
    command: >-
      sh -c "test -f /data/cluster.pem ||
      openssl req -x509 -newkey rsa:3072 -nodes -days 3650 -subj /CN=cluster
      -keyout /data/cluster.key -out /data/cluster.pem;
      exec dask scheduler --host scheduler --port 8786 --dashboard-address scheduler:8787
      --tls-ca-file /data/cluster.pem --tls-cert /data/cluster.pem --tls-key /data/cluster.key"
    ports: ["127.0.0.1:8787:8787"]  # the dashboard alone
    restart: unless-stopped
    healthcheck:
      test: python -c "import urllib.request as web; web.urlopen('http://scheduler:8787/health')"
      interval: 5s
      retries: 12

  worker:
    <<: *service
    command: >-
      factory worker tls://scheduler:8786 --workers 1
      --tls-ca-file /data/cluster.pem --tls-cert /data/cluster.pem --tls-key /data/cluster.key
    # Not --scale, which the next `docker compose run` would undo.
    deploy:
      replicas: ${WORKERS:-1}
    depends_on:
      scheduler: {condition: service_healthy}
    restart: unless-stopped
    healthcheck:
      test: >-
        python -c "import json, urllib.request as web;
        assert json.load(web.urlopen('http://scheduler:8787/json/counts.json'))['workers']"
      interval: 15s
      start_period: 30s

  build:
    <<: *job
    command: >-
      factory build hnd --range ${RANGE:-1:+10M} --out /data/hnd --scheduler tls://scheduler:8786
      --tls-ca-file /data/cluster.pem --tls-cert /data/cluster.pem --tls-key /data/cluster.key

  verify:
    <<: *job
    command: >-
      factory verify /data/hnd --deep --scheduler tls://scheduler:8786
      --tls-ca-file /data/cluster.pem --tls-cert /data/cluster.pem --tls-key /data/cluster.key

  train:
    <<: *service
    build: {context: ., target: trainer}
    profiles: [jobs]
    command: factory train ${KIND:-gbdt} /data/hnd --out /data/models/${KIND:-gbdt}

volumes:
  data:
