-- Reads the records into a table. This is the faster way when every member is used.
CREATE TABLE records ENGINE = Memory AS
SELECT record.1 AS ImpField1, record.2 AS ImpField2, record.3 AS ImpField3, record.4 AS Bids
FROM (
    SELECT JSONExtract(
        line,
        'Tuple(ImpField1 UInt64, ImpField2 UInt64, ImpField3 UInt64,
               Bids Array(Tuple(BidField1 UInt64, BidField2 UInt64)))'
    ) AS record
    FROM file('records.ndjson', LineAsString)
);
