"""The database. `Database.run` gives a transaction, and the other modules are plain functions that take one."""
