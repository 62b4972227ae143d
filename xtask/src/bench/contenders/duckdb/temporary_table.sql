-- Reads the records into a table, and computes each rollup from it.
CREATE TEMP TABLE records AS FROM input;

COPY (
    SELECT ImpField1, ImpField2, ImpField3, count(*) AS count
    FROM records
    GROUP BY ALL ORDER BY ALL
) TO 'out/impressions/all.csv';

COPY (
    SELECT ImpField1, ImpField2, ImpField3, BidField1, BidField2, count(*) AS count
    FROM (SELECT ImpField1, ImpField2, ImpField3, unnest(Bids, recursive := true) FROM records)
    GROUP BY ALL ORDER BY ALL
) TO 'out/bids/all.csv';
