# For trainer.yaml and vllm.yaml. In the root of a clone:
#   docker build -f examples/kubernetes/Dockerfile -t localhost/torchstore/example:0.1.0 .
FROM vllm/vllm-openai:v0.36.0
COPY LICENSE /source/
COPY native /source/native
COPY client-python /source/client-python
RUN python3 -m pip install --no-cache-dir /source/client-python
ENV HOME=/tmp USER=example
WORKDIR /example
COPY examples/kubernetes/trainer.py ./
