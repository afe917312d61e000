"""The database: schema, migrations and queries, the same on MySQL and SQLite."""
