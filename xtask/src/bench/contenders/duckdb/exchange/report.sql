-- The report, from the view `offers`, which has a row for each slot with the totals of its bids.
-- A list of request ids is cheaper than `count(DISTINCT)`, which groups every row a second time.
COPY (
    SELECT
        strftime(epoch_ms(hour * 3600000), '%Y-%m-%dT%H:%M:%SZ') AS window_start,
        property, country, media, currency, requests, slots, slots_with_bids, bids, stray_bids, wins,
        slots_with_bids / slots AS bid_rate,
        wins / nullif(bids, 0) AS win_rate,
        coalesce(paid, 0) / 1000 AS revenue,
        paid / nullif(wins, 0) AS ecpm,
        mean_floor,
        second_prices[1] AS median_second,
        second_prices[2] AS p95_second
    FROM (
        SELECT
            hour, property, country, media_of(slot) AS media, currency,
            count(*) FILTER (media_types = 1 AND slot.id = slot_ids[1])
                + coalesce(list_unique(list(request_id) FILTER (media_types > 1))::BIGINT, 0)
                AS requests,
            count(*) AS slots,
            count(*) FILTER (slot_bids > 0) AS slots_with_bids,
            coalesce(sum(slot_bids), 0) AS bids,
            coalesce(sum(stray_bids) FILTER (slot.id = slot_ids[1]), 0) AS stray_bids,
            coalesce(sum(slot_wins), 0) AS wins,
            sum(paid) AS paid,
            avg(slot.bidfloor) FILTER (
                upper(coalesce(nullif(slot.bidfloorcur, ''), 'USD')) = currency
            ) AS mean_floor,
            quantile_disc(second_price, [0.5, 0.95]) AS second_prices
        FROM offers
        GROUP BY ALL
    )
    ORDER BY window_start, property, country, media, currency
) TO 'report.csv';
