# docker build --target cpu|gpu|jetson --tag tensorgate:TARGET .

ARG PYTHON_IMAGE=python:3.11-slim-trixie
# JetPack 6.1 and 6.2. The image must be of the same JetPack as the host.
ARG JETSON_IMAGE=nvcr.io/nvidia/l4t-tensorrt:r10.3.0-runtime


FROM ${PYTHON_IMAGE} AS installer
WORKDIR /src
COPY constraints.txt pyproject.toml ./
# hadolint ignore=DL3013
RUN python3 -m pip install --no-cache-dir --constraint constraints.txt --target /opt/uv uv
# The running container cannot write bytecode, so without it every start would compile everything.
ENV PATH=/opt/uv/bin:$PATH \
    UV_COMPILE_BYTECODE=1 \
    UV_CONSTRAINT=/src/constraints.txt \
    UV_PYTHON_DOWNLOADS=never \
    VIRTUAL_ENV=/opt/tensorgate


FROM installer AS wheel
COPY README.md ./
COPY engines engines
COPY service service
RUN uv build --wheel --python python3 --out-dir /src/dist


# Dependencies come before the wheel, so that a change to the source downloads nothing.
FROM installer AS cpu-packages
RUN uv venv --python python3 /opt/tensorgate \
    && uv pip install --requirement pyproject.toml --extra grpc --extra s3
COPY --from=wheel /src/dist dist
RUN uv pip install --no-deps dist/*.whl


FROM installer AS gpu-packages
# Or tensorrt-rtx, for GeForce and RTX cards.
ARG TENSORRT=tensorrt-cu13==11.4.0.106
# onnxruntime-gpu shares its files with onnxruntime, so it is written once more, last.
RUN uv venv --python python3 /opt/tensorgate \
    && uv pip install --requirement pyproject.toml --extra grpc --extra s3 --extra cuda \
        "$TENSORRT" \
    && uv pip install --reinstall --no-deps onnxruntime-gpu
COPY --from=wheel /src/dist dist
RUN uv pip install --no-deps dist/*.whl


# TensorRT is among the image's system packages. It cannot be imported during a build.
FROM ${JETSON_IMAGE} AS jetson-packages
WORKDIR /src
COPY --from=installer /opt/uv /opt/uv
COPY constraints.txt pyproject.toml ./
ENV PATH=/opt/uv/bin:$PATH \
    UV_COMPILE_BYTECODE=1 \
    UV_CONSTRAINT=/src/constraints.txt \
    UV_PYTHON_DOWNLOADS=never \
    VIRTUAL_ENV=/opt/tensorgate
# constraints.txt has the bindings of CUDA 13, and JetPack 6 has CUDA 12.
RUN uv venv --python python3 --system-site-packages /opt/tensorgate \
    && uv pip install --requirement pyproject.toml --extra grpc --extra s3 \
        cuda-bindings==12.9.10 cuda-pathfinder==1.8.3
COPY --from=wheel /src/dist dist
RUN uv pip install --no-deps dist/*.whl


# The same as the stage `runtime`, on another base.
FROM ${JETSON_IMAGE} AS jetson
RUN install -d -o 10001 -g 10001 /var/lib/tensorgate
USER 10001:10001
WORKDIR /var/lib/tensorgate
VOLUME /var/lib/tensorgate
ENV PATH=/opt/tensorgate/bin:$PATH \
    HOME=/tmp \
    TENSORGATE_HOST=0.0.0.0 \
    TENSORGATE_PORT=8000 \
    TENSORGATE_STORE=/var/lib/tensorgate/store \
    TENSORGATE_CACHE=/var/lib/tensorgate/cache
# The second is for gRPC, once TENSORGATE_GRPC_PORT or --grpc-port asks for it.
EXPOSE 8000 8001
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m CMD ["python", "-I", "-c", \
    "import http.client, os, sys; \
    server = http.client.HTTPConnection('127.0.0.1', int(os.environ['TENSORGATE_PORT'])); \
    server.request('GET', '/v2/health/ready'); \
    sys.exit(server.getresponse().status != 200)"]
ENTRYPOINT ["tensorgate"]
CMD ["serve"]
ENV TENSORGATE_BACKEND=tensorrt
COPY --from=jetson-packages /opt/tensorgate /opt/tensorgate


# It writes only to /var/lib/tensorgate and /tmp.
FROM ${PYTHON_IMAGE} AS runtime
RUN install -d -o 10001 -g 10001 /var/lib/tensorgate
USER 10001:10001
WORKDIR /var/lib/tensorgate
VOLUME /var/lib/tensorgate
ENV PATH=/opt/tensorgate/bin:$PATH \
    HOME=/tmp \
    TENSORGATE_HOST=0.0.0.0 \
    TENSORGATE_PORT=8000 \
    TENSORGATE_STORE=/var/lib/tensorgate/store \
    TENSORGATE_CACHE=/var/lib/tensorgate/cache
# The second is for gRPC, once TENSORGATE_GRPC_PORT or --grpc-port asks for it.
EXPOSE 8000 8001
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m CMD ["python", "-I", "-c", \
    "import http.client, os, sys; \
    server = http.client.HTTPConnection('127.0.0.1', int(os.environ['TENSORGATE_PORT'])); \
    server.request('GET', '/v2/health/ready'); \
    sys.exit(server.getresponse().status != 200)"]
ENTRYPOINT ["tensorgate"]
CMD ["serve"]


FROM runtime AS gpu
# GKE mounts the driver there, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    TENSORGATE_BACKEND=tensorrt
COPY --from=gpu-packages /opt/tensorgate /opt/tensorgate


FROM runtime AS cpu
COPY --from=cpu-packages /opt/tensorgate /opt/tensorgate
