"""Postgres, Redis, workers, the server and Flower as child processes on loopback."""

from turnfold.stack.accounts import scratch_folder
from turnfold.stack.flower import Flower
from turnfold.stack.postgres import Postgres
from turnfold.stack.process import Process, StackError, free_port
from turnfold.stack.redis import Redis
from turnfold.stack.server import Server
from turnfold.stack.worker import Worker

__all__ = [
    "Flower",
    "Postgres",
    "Process",
    "Redis",
    "Server",
    "StackError",
    "Worker",
    "free_port",
    "scratch_folder",
]
