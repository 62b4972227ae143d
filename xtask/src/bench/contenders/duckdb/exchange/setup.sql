-- Settings, and the input as a view with the fields and types of `examples/exchange.toml`.
-- The generated requests and slots have unique ids, so DuckDB is spared the example's care for others.
SET enable_progress_bar = false;
SET preserve_insertion_order = false;

-- With `nullif` around it, the pattern would run on every record, and not only where it is needed.
CREATE TEMP MACRO url_host(url) AS
lower(regexp_extract_all(url, '^(?:[^/]*//)?([^/:?#]+)', 1)[1]);

CREATE TEMP MACRO media_of(slot) AS CASE
    WHEN (slot.banner IS NOT NULL)::TINYINT + (slot.video IS NOT NULL)::TINYINT
        + (slot.audio IS NOT NULL)::TINYINT + (slot.native IS NOT NULL)::TINYINT > 1 THEN 'multi'
    WHEN slot.banner IS NOT NULL THEN 'banner'
    WHEN slot.video IS NOT NULL THEN 'video'
    WHEN slot.audio IS NOT NULL THEN 'audio'
    WHEN slot.native IS NOT NULL THEN 'native'
    ELSE 'other'
END;

-- To learn whether a slot has a media type, a struct with no real member is cheaper than `JSON`.
CREATE TEMP VIEW auctions AS
SELECT
    ts // 3600000 AS hour,
    request.id AS request_id,
    coalesce(
        CASE
            WHEN contains(request.site.domain, '/') THEN url_host(request.site.domain)
            ELSE lower(nullif(request.site.domain, ''))
        END,
        nullif(request.app.bundle, ''),
        url_host(request.site.page)
    ) AS property,
    request.device.geo.country AS country,
    upper(coalesce(nullif(coalesce(cur, request.cur[1]), ''), 'USD')) AS currency,
    request.imp AS slots,
    list_transform(slots, lambda slot: slot.id) AS slot_ids,
    CASE
        WHEN len(slots) = 1 THEN 1
        ELSE list_unique(list_transform(slots, lambda slot: media_of(slot)))
    END AS media_types,
    flatten(list_transform(seatbid, lambda seat: seat.bid)) AS bids,
    len(list_filter(
        bids, lambda bid: bid.price IS NOT NULL AND NOT list_contains(slot_ids, bid.impid)
    )) AS stray_bids
FROM read_json(
    getvariable('records'),
    format = 'newline_delimited',
    columns = {
        ts: 'BIGINT',
        cur: 'VARCHAR',
        request: 'STRUCT(
            id VARCHAR,
            test UBIGINT,
            cur VARCHAR[],
            site STRUCT(domain VARCHAR, page VARCHAR),
            app STRUCT(bundle VARCHAR),
            device STRUCT(geo STRUCT(country VARCHAR)),
            imp STRUCT(
                id VARCHAR, bidfloor DECIMAL(18, 9), bidfloorcur VARCHAR,
                banner STRUCT(_ BOOL), video STRUCT(_ BOOL),
                audio STRUCT(_ BOOL), native STRUCT(_ BOOL)
            )[]
        )',
        seatbid: 'STRUCT(
            bid STRUCT(impid VARCHAR, price DECIMAL(18, 9), ext STRUCT(won BOOL))[]
        )[]'
    }
)
WHERE coalesce(request.test, 0) = 0;
