from pathlib import Path

from turnfold.transfer.read import open_file
from turnfold.transfer.records import ReadOptions


def read_conversations(path, **options):
    """Streams a file's conversations. Read each one's `turns` while you iterate."""
    with open_file(Path(path), ReadOptions(**options)) as spool:
        yield from spool
