# Build from the repository's root: docker build -f exporter/Dockerfile -t dask-vitals:local .
ARG PYTHON_IMAGE=python:3.13-slim
FROM ${PYTHON_IMAGE}
COPY pyproject.toml README.md LICENSE /source/
COPY alerts /source/alerts
COPY dashboards /source/dashboards
COPY docs /source/docs
COPY exporter /source/exporter
RUN python -m pip install --no-cache-dir /source && rm -r /source
ENV PYTHONUNBUFFERED=1
EXPOSE 9786
CMD ["dask-vitals", "serve", "--host", "0.0.0.0"]
