"""Groups rows into a table in DuckDB's memory."""

import duckdb

database = duckdb.connect()
database.execute(
    "CREATE TABLE sums AS SELECT hash(i) % 3000000 AS k, sum(i) FROM range(5000000) t(i) GROUP BY k"
)
print(*database.execute("SELECT * FROM sums LIMIT 20000").fetchall(), sep="\n", flush=True)
