-- Joins the views to their campaigns, and counts them per ten seconds.
INSERT INTO FUNCTION file('out/views/all.csv', CustomSeparatedWithNames)
SELECT formatDateTime(toDateTime(slot * 10, 'UTC'), '%FT%TZ') AS window_start, campaign_id, count
FROM (
    SELECT intDiv(event_time, 10000) AS slot, campaign_id, count() AS count
    FROM (
        SELECT record.1 AS ad_id, record.2 AS event_type, record.3 AS event_time
        FROM (
            SELECT JSONExtract(
                line, 'Tuple(ad_id String, event_type String, event_time UInt64)'
            ) AS record
            FROM file('records.ndjson', LineAsString)
        )
    ) AS events
    JOIN file('yahoo-ads.csv', CSVWithNames, 'ad_id String, campaign_id String') AS ads USING ad_id
    WHERE event_type = 'view'
    GROUP BY ALL
)
ORDER BY window_start, campaign_id;
