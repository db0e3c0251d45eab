# The judge on NVIDIA GPUs. Build it from the project's folder:
#   docker build -f infra/triton/Dockerfile -t forewarn-triton .
# docs/reference/models.md shows how to run it. This base holds TensorRT-LLM 1.2.1.
FROM nvcr.io/nvidia/tritonserver:26.04-trtllm-python-py3

WORKDIR /opt/forewarn
COPY . .

# Forewarn goes in without its dependencies, which would replace the base's NumPy, torch and
# transformers. Serving needs only those, and these four.
RUN python3 -m pip install --no-cache-dir --constraint constraints.txt click google-re2 msgspec rich \
 && python3 -m pip install --no-cache-dir --no-deps . \
 && python3 -c "from importlib.metadata import version; assert version('tensorrt-llm') == '1.2.1'" \
 && forewarn serve-model --help > /dev/null

ENV OPAL_PREFIX=/usr/local/mpi
WORKDIR /var/lib/forewarn
EXPOSE 8001
# Inside the container it must listen on every address. Publish the port with care.
ENTRYPOINT ["forewarn", "serve-model", "--engine", "tensorrt-llm", "--host", "0.0.0.0"]
