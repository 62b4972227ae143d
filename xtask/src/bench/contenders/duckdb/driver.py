"""Runs SQL in DuckDB on one thread. Arguments: the records' file, the set-up, and the query."""

import os
import sys
import time

import duckdb


def main(records: str, setup: str, query: str) -> None:
    connection = duckdb.connect(config={"threads": 1})
    connection.execute("SET VARIABLE records = ?", [records])
    connection.execute(setup)
    print("start-up:", time.process_time(), flush=True)
    connection.execute(query)
    # Tidying up is no part of the job.
    os._exit(0)


main(*sys.argv[1:])
