-- Reads an auction log into a table, with the fields and types of `examples/auctions.toml`.
CREATE TEMP TABLE auctions AS
SELECT
    ts // 300000 AS window_start,
    request.site.publisher.id AS publisher,
    request.site.domain AS domain,
    request.device.geo.country AS country,
    request.device.os AS os,
    request.user.id AS "user",
    request.imp AS slots,
    {seatbid} AS seats
FROM read_json(
    getvariable('records'),
    format = 'newline_delimited',
    -- A few of Prebid's bids have a text for `ext`.
    ignore_errors = true,
    columns = {
        ts: 'BIGINT',
        request: 'STRUCT(
            site STRUCT(domain VARCHAR, publisher STRUCT(id VARCHAR)),
            device STRUCT(os VARCHAR, geo STRUCT(country VARCHAR)),
            "user" STRUCT(id VARCHAR),
            imp STRUCT(bidfloor DECIMAL(18, 9))[]
        )',
        {responses}
    }
);

CREATE TEMP {kind} slot_rows AS
SELECT window_start, publisher, domain, country, os, auctions.user, unnest(slots).bidfloor AS floor
FROM auctions;

CREATE TEMP {kind} bid_rows AS
SELECT
    window_start, publisher, domain, country, os, seat,
    bid.adomain[1] AS brand, bid.price AS price, bid.ext.won AS won
FROM (
    SELECT * EXCLUDE (seatbid), seatbid.seat AS seat, unnest(seatbid.bid) AS bid
    FROM (SELECT window_start, publisher, domain, country, os, unnest(seats) AS seatbid FROM auctions)
);
