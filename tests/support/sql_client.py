import json


class SqlClient:
    """A service that has only a Postgres driver."""

    def __init__(self, connection):
        self.execute = connection.execute

    def append(self, id, messages, **options):
        text = messages if isinstance(messages, str | None) else json.dumps(messages)
        named = "".join(f", {name} => %s" for name in options)
        return self.execute(
            f"SELECT turnfold.append(%s, %s{named})", (id, text, *options.values())
        ).fetchone()[0]

    def context(self, id, **options):
        named = "".join(f", {name} => %s" for name in options)
        return self.execute(f"SELECT turnfold.context(%s{named})", (id, *options.values())).fetchone()[0]
