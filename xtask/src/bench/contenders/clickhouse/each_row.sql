-- Reads the records into a table. This is the faster way when most members are skipped.
CREATE TABLE records ENGINE = Memory AS
SELECT * FROM file(
    'records.ndjson',
    JSONEachRow,
    'ImpField1 UInt64, ImpField2 UInt64, ImpField3 UInt64,
     Bids Array(Tuple(BidField1 UInt64, BidField2 UInt64))'
);
