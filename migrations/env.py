"""Alembic's entry point. `turnfold.migrations.migrate` hands it a locked connection."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="turnfold")
with context.begin_transaction():
    context.run_migrations()
