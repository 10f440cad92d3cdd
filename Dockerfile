# Two images: `api`, which has no torch, and `worker`, which runs workers and the reward server on a CPU.
ARG BASE_IMAGE=python:3.11-slim

# Without the settings of tests and linters, so that a change to them installs no library again.
FROM ${BASE_IMAGE} AS project
COPY pyproject.toml constraints.txt /opt/project/
RUN sed -i '/^\[tool\.pytest/,$d' /opt/project/pyproject.toml && touch /opt/project/README.md

FROM ${BASE_IMAGE} AS base
ENV PATH=/opt/venv/bin:$PATH \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_NO_CACHE_DIR=1 \
    PYTHONUNBUFFERED=1 \
    PREFLOOP_HOME=/var/lib/prefloop \
    HF_HOME=/var/cache/prefloop
# A new volume takes the owner of the folder that it is mounted on.
RUN python3 -m venv /opt/venv \
    && useradd --uid 10001 --user-group --create-home prefloop \
    && install -d -o prefloop -g prefloop /var/lib/prefloop /var/cache/prefloop /etc/prefloop
# The project without its code: installing it brings the libraries, in a layer that outlives changes to the code.
WORKDIR /opt/project
COPY --from=project /opt/project ./

FROM base AS wheel
COPY . .
RUN pip wheel --no-deps --wheel-dir /opt/wheel .

FROM base AS api
RUN pip install -c constraints.txt ".[api]"
COPY --from=wheel /opt/wheel /opt/wheel
RUN pip install --no-deps --force-reinstall /opt/wheel/*.whl
USER prefloop
WORKDIR /home/prefloop
EXPOSE 8000
CMD ["prefloop", "api", "--host", "0.0.0.0"]

FROM base AS worker
# The default torch for Linux carries gigabytes of CUDA libraries. An index of CPU builds spares the download.
ARG TORCH_INDEX_URL=
RUN if [ -n "$TORCH_INDEX_URL" ]; then pip install --no-deps -c constraints.txt --index-url "$TORCH_INDEX_URL" torch; fi \
    && pip install -c constraints.txt ".[all,quantization]"
COPY --from=wheel /opt/wheel /opt/wheel
RUN pip install --no-deps --force-reinstall /opt/wheel/*.whl
USER prefloop
WORKDIR /home/prefloop
CMD ["prefloop", "worker"]
