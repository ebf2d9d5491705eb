FROM python:3.11-slim AS worker
# LightGBM's wheel needs the system's OpenMP runtime, and the scheduler makes its key with openssl.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 openssl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 factory && install -d -o factory /data
COPY pyproject.toml constraints.txt README.md /source/
COPY factory /source/factory
COPY pipelines /source/pipelines
RUN pip install --no-cache-dir -c /source/constraints.txt '/source[dashboard]'
USER factory
WORKDIR /data

# Only the trainer has torch.
FROM worker AS trainer
USER root
RUN pip install --no-cache-dir -c /source/constraints.txt '/source[torch]'
USER factory
