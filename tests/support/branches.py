"""What the tests of forks and of sync share."""

import psycopg

from turnfold.storage.batches import Batch
from turnfold.storage.verify import verify_batch

WAITING = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"


def said(tf, id, **options):
    return [turn.message for turn in tf.history(id, **options)]


def faults(database_url):
    with psycopg.connect(database_url) as connection:
        return verify_batch(connection, Batch("", None), 30).faults
