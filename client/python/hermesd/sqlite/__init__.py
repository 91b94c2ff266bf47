"""A `sqlite3` connection whose statements run in the daemon."""
