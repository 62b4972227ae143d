INSERT INTO won
SELECT publisher, country, COUNT(*), SUM(price)
FROM (
    SELECT wins.happened, publisher, country, price
    FROM wins JOIN auctions ON auction = id
        AND auctions.happened BETWEEN wins.happened - INTERVAL '2' HOUR
            AND wins.happened + INTERVAL '10' MINUTE
)
GROUP BY TUMBLE(happened, INTERVAL '1' HOUR), publisher, country
