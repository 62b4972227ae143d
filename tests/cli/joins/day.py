"""Prints what DuckDB makes of a day's files, as the rows of the example's rollups."""

import json

import duckdb

db = duckdb.connect()
db.sql("SET TimeZone = 'UTC'")
db.sql("""
    CREATE TABLE slots AS
    SELECT DISTINCT request.id AS auction, imp.id AS slot, imp.bidfloor::DECIMAL(18, 6) AS floor,
        request.site.publisher.id AS publisher, request.device.geo.country AS country
    FROM (SELECT request, unnest(request.imp) AS imp FROM read_json('auctions.json'));

    CREATE TABLE won AS
    SELECT *, publisher IS NOT NULL AS matched
    FROM (SELECT DISTINCT * FROM read_json('wins.json')) LEFT JOIN slots USING (auction, slot);

    CREATE MACRO hour_of(ts) AS strftime(to_timestamp(ts), '%Y-%m-%dT%H:00:00Z');
    CREATE MACRO plain(number) AS rtrim(rtrim(number::VARCHAR, '0'), '.');
""")
QUERIES = {
    "revenue": """
        SELECT hour_of(ts), publisher, country, count(*), count(*) FILTER (NOT matched),
            plain(sum(price::DECIMAL(18, 6) * 0.001)), plain(sum(floor))
        FROM won GROUP BY ALL""",
    "clicks": """
        SELECT hour_of(coalesce(won.ts, clicks.ts)), publisher, country, count(*)
        FROM (SELECT DISTINCT * FROM read_json('clicks.json')) AS clicks
        LEFT JOIN won USING (auction, slot) GROUP BY ALL""",
}


def lines(query):
    rows = db.sql(query).fetchall()
    return sorted(",".join("" if cell is None else str(cell) for cell in row) for row in rows)


print(json.dumps({name: lines(query) for name, query in QUERIES.items()}))
