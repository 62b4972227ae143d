-- The input with typed columns, and a folder of CSV for each rollup.
CREATE TABLE auctions (
    ImpField1 BIGINT, ImpField2 BIGINT, ImpField3 BIGINT,
    Bids ARRAY<ROW<BidField1 BIGINT, BidField2 BIGINT>>
) WITH ('connector' = 'filesystem', 'path' = '{records}', 'format' = 'json');

CREATE TABLE impressions (
    ImpField1 BIGINT, ImpField2 BIGINT, ImpField3 BIGINT, total BIGINT
) WITH ('connector' = 'filesystem', 'path' = '{parts}/impressions', 'format' = 'csv');

CREATE TABLE bids (
    ImpField1 BIGINT, ImpField2 BIGINT, ImpField3 BIGINT, BidField1 BIGINT, BidField2 BIGINT,
    total BIGINT
) WITH ('connector' = 'filesystem', 'path' = '{parts}/bids', 'format' = 'csv');
