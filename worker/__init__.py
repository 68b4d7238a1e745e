"""The Celery worker: `turnfold worker`, or `celery -A turnfold.worker worker`."""

from turnfold.worker.celery_app import app, run

__all__ = ["app", "run"]
