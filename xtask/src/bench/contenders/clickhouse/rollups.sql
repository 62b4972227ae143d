-- Computes each rollup from the table `records`.
INSERT INTO FUNCTION file('out/impressions/all.csv', CustomSeparatedWithNames)
SELECT ImpField1, ImpField2, ImpField3, count() AS count
FROM records
GROUP BY ALL ORDER BY ImpField1, ImpField2, ImpField3;

INSERT INTO FUNCTION file('out/bids/all.csv', CustomSeparatedWithNames)
SELECT ImpField1, ImpField2, ImpField3, BidField1, BidField2, count() AS count
FROM records ARRAY JOIN Bids.BidField1 AS BidField1, Bids.BidField2 AS BidField2
GROUP BY ALL ORDER BY ImpField1, ImpField2, ImpField3, BidField1, BidField2;
