# From the top of the repository: docker build -f deploy/Dockerfile -t REGISTRY/mulligan .
FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/mulligan && /opt/mulligan/bin/pip install --no-cache-dir '/source[kubernetes]'

FROM python:3.12-slim
COPY --from=build /opt/mulligan /opt/mulligan
RUN useradd --uid 10001 --create-home --home-dir /var/lib/mulligan mulligan
ENV PATH=/opt/mulligan/bin:$PATH MULLIGAN_HOME=/var/lib/mulligan
USER 10001
ENTRYPOINT ["mulligan"]
