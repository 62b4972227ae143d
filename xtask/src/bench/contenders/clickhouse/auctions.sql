-- Reads an auction log into a table, with the fields of `examples/auctions.toml`. Columns that
-- cannot be NULL are quicker, and the check takes an empty text or a zero for NULL.
CREATE TABLE auctions ENGINE = Memory AS
SELECT
    intDiv(record.ts, 300000) AS window_start,
    record.request.site.publisher.id AS publisher,
    record.request.site.domain AS domain,
    record.request.device.geo.country AS country,
    record.request.device.os AS os,
    record.request.user.id AS user,
    record.request.imp AS slots,
    record.{seatbid} AS seats
FROM ({records});

CREATE VIEW slot_rows AS
SELECT window_start, publisher, domain, country, os, user, slot.bidfloor AS floor
FROM auctions ARRAY JOIN slots AS slot;

CREATE VIEW bid_rows AS
SELECT
    window_start, publisher, domain, country, os, seat,
    bid.adomain[1] AS brand, bid.price AS price, bid.ext.won AS won
FROM (
    SELECT window_start, publisher, domain, country, os, seatbid.seat AS seat, seatbid.bid AS placed
    FROM auctions ARRAY JOIN seats AS seatbid
) ARRAY JOIN placed AS bid;
