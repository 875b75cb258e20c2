# One image for the webserver, the daemon, the code server and the workers. Build it from the repository's root.
FROM python:3.12-slim

COPY pyproject.toml README.md /tmp/source/
COPY data_engine /tmp/source/data_engine
COPY data_engine_dagster /tmp/source/data_engine_dagster
# Name the other extras that the flows need, as in --build-arg EXTRAS=s3,delta,sftp.
ARG EXTRAS=s3
RUN pip install --no-cache-dir "/tmp/source[celery,postgres,${EXTRAS}]" && rm -r /tmp/source

COPY deploy/dagster.yaml deploy/workspace.yaml deploy/dagster_celery_config.py deploy/celery_launcher.py /opt/dagster/
ENV DAGSTER_HOME=/opt/dagster PYTHONPATH=/opt/dagster DAGSTER_DISABLE_TELEMETRY=1 HOME=/tmp

USER 1000:1000
# The project is mounted or copied here. Each machine may have a copy of its own.
WORKDIR /project
