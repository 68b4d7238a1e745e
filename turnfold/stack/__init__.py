"""Postgres, Redis, workers and Flower as child processes on loopback, for `demo`, `dev` and `eval`."""

from turnfold.stack.accounts import scratch_folder
from turnfold.stack.flower import Flower
from turnfold.stack.postgres import Postgres
from turnfold.stack.process import Process, StackError, free_port
from turnfold.stack.redis import Redis
from turnfold.stack.worker import Worker

__all__ = ["Flower", "Postgres", "Process", "Redis", "StackError", "Worker", "free_port", "scratch_folder"]
