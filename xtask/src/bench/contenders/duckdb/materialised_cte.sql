-- Computes both rollups in one statement, so that only the totals go into a table.
CREATE TEMP TABLE totals AS
WITH records AS MATERIALIZED (FROM input)
SELECT true AS is_bid, ImpField1, ImpField2, ImpField3, BidField1, BidField2, count(*) AS count
FROM (SELECT ImpField1, ImpField2, ImpField3, unnest(Bids, recursive := true) FROM records)
GROUP BY ALL
UNION ALL BY NAME
SELECT false AS is_bid, ImpField1, ImpField2, ImpField3, count(*) AS count
FROM records
GROUP BY ALL;

COPY (
    SELECT ImpField1, ImpField2, ImpField3, count FROM totals WHERE NOT is_bid ORDER BY ALL
) TO 'out/impressions/all.csv';

COPY (
    SELECT * EXCLUDE is_bid FROM totals WHERE is_bid ORDER BY ALL
) TO 'out/bids/all.csv';
