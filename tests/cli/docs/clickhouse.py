"""Runs the SQL on standard input in embedded ClickHouse, and prints the last result as CSV."""

import sys
from pathlib import Path

from chdb.session import Session

# The embedded engine opens no port. Crash reports are off whatever its default is.
CONFIG = """<clickhouse>
  <send_crash_reports><enabled>false</enabled></send_crash_reports>
</clickhouse>"""

Path("clickhouse.xml").write_text(CONFIG)
with Session("clickhouse?config-file=clickhouse.xml") as session:
    results = [session.query(sql, "CSV") for sql in sys.stdin.read().split(";") if sql.strip()]
    print(results[-1], end="")
