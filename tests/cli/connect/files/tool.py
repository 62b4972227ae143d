"""Looks at buckets with boto3 and at files with DuckDB. Prints JSON."""

import json
import sys
from pathlib import Path
from typing import Any


def s3() -> Any:
    import boto3

    return boto3.client("s3")


def mirror(bucket: str, folder: str) -> dict[str, str]:
    """Copies every object to the folder, and gives their ETags."""
    client, tags = s3(), {}
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket):
        for key in (found["Key"] for found in page.get("Contents", [])):
            found, path = client.get_object(Bucket=bucket, Key=key), Path(folder, key)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(found["Body"].read())
            tags[key] = found["ETag"].strip('"')
    return tags


def put(bucket: str, key: str, path: str) -> None:
    s3().put_object(Bucket=bucket, Key=key, Body=Path(path).read_bytes())


def uploads(bucket: str, key: str) -> int:
    """Counts unfinished uploads. One is started here, to prove that they show."""
    client = s3()
    client.create_multipart_upload(Bucket=bucket, Key=key)
    return len(client.list_multipart_uploads(Bucket=bucket, Prefix=key)["Uploads"]) - 1


def query(*statements: str) -> list[list[dict[str, str | None]]]:
    """Gives each statement's rows, with every value as text."""
    import duckdb

    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET TimeZone = 'UTC'")
    answers = []
    for statement in statements:
        rows = database.sql(f"SELECT COLUMNS(*)::VARCHAR FROM ({statement})")
        answers.append([dict(zip(rows.columns, row)) for row in rows.fetchall()])
    return answers


COMMANDS = {"mirror": mirror, "put": put, "uploads": uploads, "query": query}
print(json.dumps(COMMANDS[sys.argv[1]](*sys.argv[2:])))
