-- Finds each slot's bids with functions of lists, so that no record is kept once it is counted.
CREATE TEMP VIEW offers AS
SELECT
    *,
    list_filter(bids, lambda bid: bid.impid = slot.id AND bid.price IS NOT NULL) AS own_bids,
    len(own_bids) AS slot_bids,
    list_reverse_sort(list_transform(own_bids, lambda bid: bid.price))[2] AS second_price,
    list_filter(own_bids, lambda bid: bid.ext.won) AS won_bids,
    len(won_bids) AS slot_wins,
    list_sum(list_transform(won_bids, lambda bid: bid.price)) AS paid
FROM (SELECT *, unnest(slots) AS slot FROM auctions);
