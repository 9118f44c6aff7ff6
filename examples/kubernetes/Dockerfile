# For trainer.yaml and inference.yaml. In the root of a clone:
#   docker build -f examples/kubernetes/Dockerfile -t localhost/torchstore/example:0.1.0 .
FROM python:3.12-slim
COPY client-python /client-python
RUN pip install --no-cache-dir /client-python && useradd --uid 1000 example
WORKDIR /example
COPY examples/kubernetes/*.py ./
