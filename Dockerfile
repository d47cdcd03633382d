ARG BASE_IMAGE=python:3.14-slim
FROM ${BASE_IMAGE}

COPY requirements.lock /src/
RUN python3 -m venv /opt/sidernipype \
    && /opt/sidernipype/bin/pip install --no-cache-dir --requirement /src/requirements.lock
COPY pyproject.toml README.md LICENSE /src/
COPY sidernipype /src/sidernipype
RUN /opt/sidernipype/bin/pip install --no-cache-dir --no-deps /src \
    && /opt/sidernipype/bin/pip check \
    && rm -r /src \
    && useradd --uid 1000 --create-home sidernipype

# Nothing calls home, and nothing needs a writable HOME or reads packages from it.
ENV PATH=/opt/sidernipype/bin:/usr/local/bin:/usr/bin:/bin \
    NIPYPE_NO_ET=1 \
    NO_ET=1 \
    PYTHONNOUSERSITE=1 \
    MPLCONFIGDIR=/tmp/matplotlib \
    LANG=C.UTF-8
USER sidernipype
WORKDIR /tmp
ENTRYPOINT ["/opt/sidernipype/bin/sidernipype"]
