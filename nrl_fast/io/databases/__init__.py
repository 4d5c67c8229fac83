"""SQLite and PostgreSQL through ADBC: their catalogues, and the results of queries as Arrow tables."""
