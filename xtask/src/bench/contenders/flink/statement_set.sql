-- One job for both rollups, so that the planner can share the scan.
EXECUTE STATEMENT SET BEGIN
    INSERT INTO impressions
    SELECT ImpField1, ImpField2, ImpField3, COUNT(*)
    FROM auctions
    GROUP BY ImpField1, ImpField2, ImpField3;

    INSERT INTO bids
    SELECT ImpField1, ImpField2, ImpField3, BidField1, BidField2, COUNT(*)
    FROM auctions CROSS JOIN UNNEST(Bids) AS bid (BidField1, BidField2)
    GROUP BY ImpField1, ImpField2, ImpField3, BidField1, BidField2;
END
