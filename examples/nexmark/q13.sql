-- Each bid, with a label from a bounded table.
WITH labels AS (SELECT code, CAST(code AS VARCHAR) AS label FROM generate_series(0, 9999) AS codes (code))
SELECT b.auction, b.bidder, b.price, b.date_time, l.label
FROM bid AS b JOIN labels AS l ON MOD(b.auction, 10000) = l.code
