import asyncio

from alembic import context
from db import Base, engine


def include_name(name, kind, parents):
    """Bide looks after its own tables. Without this, autogenerate would offer to drop them."""
    return not (kind == "table" and name.startswith("bide_"))


def migrate(connection):
    context.configure(connection=connection, target_metadata=Base.metadata, include_name=include_name)
    with context.begin_transaction():
        context.run_migrations()


async def main():
    async with engine.connect() as connection:
        await connection.run_sync(migrate)
    await engine.dispose()


asyncio.run(main())
