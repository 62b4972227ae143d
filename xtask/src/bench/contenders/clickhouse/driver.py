"""Runs SQL in embedded ClickHouse. Arguments: the records' file, the set-up, and the query."""

import os
import sys
import time
from pathlib import Path

from chdb.session import Session

# The embedded engine opens no port. Crash reports are off whatever its default is.
CONFIG = """<clickhouse>
  <send_crash_reports><enabled>false</enabled></send_crash_reports>
</clickhouse>"""


def main(records: str, setup: str, query: str) -> None:
    # `file()` would read some characters of a path as a glob.
    Path("records.ndjson").symlink_to(records)
    Path("clickhouse.xml").write_text(CONFIG)
    session = Session("clickhouse?config-file=clickhouse.xml")
    session.query(setup)
    print("start-up:", time.process_time(), flush=True)
    session.query(query)
    # Tidying up is no part of the job.
    os._exit(0)


main(*sys.argv[1:])
