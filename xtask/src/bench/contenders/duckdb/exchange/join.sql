-- Totals the bids by record and slot, and joins those totals to the slots.
CREATE TEMP VIEW offers AS
WITH numbered AS MATERIALIZED (SELECT *, row_number() OVER () AS record FROM auctions),
totals AS (
    SELECT
        record,
        bid.impid,
        count(bid.price) AS slot_bids,
        max(bid.price, 2)[2] AS second_price,
        count(bid.price) FILTER (bid.ext.won) AS slot_wins,
        sum(bid.price) FILTER (bid.ext.won) AS paid
    FROM (SELECT record, unnest(bids) AS bid FROM numbered)
    GROUP BY ALL
)
FROM (SELECT *, unnest(slots) AS slot FROM numbered) AS offered
LEFT JOIN totals ON offered.record = totals.record AND slot.id = impid;
