-- Joins the views to their campaigns, and counts them per ten seconds.
COPY (
    SELECT
        strftime(epoch_ms(slot * 10000), '%Y-%m-%dT%H:%M:%SZ') AS window_start, campaign_id, count
    FROM (
        SELECT event_time // 10000 AS slot, campaign_id, count(*) AS count
        FROM read_json(
            getvariable('records'),
            format = 'newline_delimited',
            columns = {ad_id: 'VARCHAR', event_type: 'VARCHAR', event_time: 'BIGINT'}
        )
        JOIN read_csv(
            'yahoo-ads.csv',
            header = true,
            auto_detect = false,
            columns = {ad_id: 'VARCHAR', campaign_id: 'VARCHAR'}
        ) USING (ad_id)
        WHERE event_type = 'view'
        GROUP BY ALL
    )
    ORDER BY ALL
) TO 'out/views/all.csv';
