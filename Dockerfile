FROM python:3.11-slim AS build
RUN python -m venv /opt/turnfold
WORKDIR /source
COPY . .
ARG EXTRAS=flower,server
RUN /opt/turnfold/bin/pip install --no-cache-dir --constraint constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home turnfold
COPY --from=build /opt/turnfold /opt/turnfold
ENV PATH=/opt/turnfold/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/turnfold
CMD ["turnfold", "worker"]
