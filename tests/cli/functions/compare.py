"""Compares the values that bidtally wrote under out/ with DuckDB's. Prints JSON."""

import json
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb

EPOCH = datetime.fromisoformat("1970-01-01T00:00:00+00:00")

SETUP = """
CREATE TABLE rows AS FROM read_json('rows.json', columns = {
    id: 'BIGINT', s: 'VARCHAR', r: 'VARCHAR', j: 'VARCHAR', encoded: 'VARCHAR', i: 'BIGINT',
    u: 'BIGINT', d: 'DECIMAL(24, 9)', e: 'DECIMAL(24, 9)', b: 'BOOLEAN', t: 'TIMESTAMPTZ',
    w: 'TIMESTAMPTZ'
});
CREATE MACRO twice(text) AS text || lower(text);
CREATE MACRO framed(text, n) AS concat(n % 10, twice(left(text, 3)), '|', upper(text));
-- Of an hour that the clock repeats, DuckDB's date_trunc gives the second start for both.
CREATE MACRO start_of_hour(x) AS date_trunc('minute', x) - to_minutes(minute(x)::BIGINT);
"""


def read(value: Any, kind: str) -> Any:
    """One of bidtally's values, in the form that DuckDB is asked for."""
    if value is None or kind == "string":
        return value
    if kind == "time":
        whole, _, fraction = value.rstrip("Z").partition(".")
        seconds = (datetime.fromisoformat(whole + "+00:00") - EPOCH) // timedelta(seconds=1)
        return (seconds + Decimal("0." + fraction)) * 1_000_000
    return json.loads(value) if kind == "bool" else Decimal(value)


def written(rollup: str) -> list[dict[str, Any]]:
    files = Path("out", rollup).rglob("*.ndjson")
    lines = [line for file in files for line in file.read_bytes().splitlines()]
    return sorted(map(json.loads, lines), key=lambda row: int(row["id"]))


def main() -> None:
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    database.execute(SETUP)
    inputs = Path("rows.json").read_bytes().splitlines()
    differences, compared, nulls = [], 0, 0
    for batch in json.loads(Path("batches.json").read_bytes()):
        database.execute(f"SET TimeZone = '{batch['zone']}'")
        rows = written(batch["rollup"])
        for case in batch["cases"]:
            sql = f"epoch_us({case['theirs']})" if case["type"] == "time" else case["theirs"]
            try:
                answers = database.execute(f"SELECT {sql} FROM rows ORDER BY id").fetchall()
            except duckdb.Error as error:
                differences.append({"sql": sql, "error": str(error)})
                continue
            ours = [read(row[case["name"]], case["type"]) for row in rows]
            pairs = list(zip(ours, (answer for (answer,) in answers), inputs))
            compared += len(pairs)
            nulls += ours.count(None)
            wrong = [
                {"sql": case["ours"], "zone": batch["zone"], "row": row.decode()}
                | {"ours": repr(mine), "theirs": repr(theirs)}
                for mine, theirs, row in pairs
                if mine != theirs
            ]
            differences += wrong[:1]
    differences.sort(key=lambda difference: len(difference["sql"]))
    print(json.dumps({"differences": differences[:10], "compared": compared, "nulls": nulls}))


main()
