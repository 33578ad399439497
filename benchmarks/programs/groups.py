"""Groups rows into a table in DuckDB's memory."""

import tempfile

import duckdb

# Processes that share a folder would otherwise spill into the same files.
with (
    tempfile.TemporaryDirectory(dir=".") as spill,
    duckdb.connect(config={"temp_directory": spill}) as database,
):
    database.execute(
        "CREATE TABLE sums AS SELECT hash(i) % 3000000 AS k, sum(i) FROM range(5000000) t(i) GROUP BY k"
    )
    print(*database.execute("SELECT * FROM sums LIMIT 20000").fetchall(), sep="\n", flush=True)
