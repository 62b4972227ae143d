-- Auctions and wins as streams with event time. State is on the heap, and is never checkpointed.
SET 'execution.runtime-mode' = 'streaming';

CREATE TABLE auctions (
    ts BIGINT, id STRING, publisher STRING, country STRING,
    happened AS TO_TIMESTAMP_LTZ(ts, 3),
    WATERMARK FOR happened AS happened - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = '{records}', 'format' = 'json');

CREATE TABLE wins (
    ts BIGINT, auction STRING, price BIGINT,
    happened AS TO_TIMESTAMP_LTZ(ts, 3),
    WATERMARK FOR happened AS happened - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = '{records}.wins', 'format' = 'json');

CREATE TABLE won (
    publisher STRING, country STRING, wins BIGINT, paid BIGINT
) WITH ('connector' = 'filesystem', 'path' = '{parts}/won', 'format' = 'csv');
