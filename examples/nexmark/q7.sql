-- The highest bids of each ten seconds.
WITH windowed AS (
  SELECT * FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
), peaks AS (
  SELECT window_start, window_end, max(price) AS price FROM windowed GROUP BY window_start, window_end
)
SELECT b.auction, b.bidder, b.price, b.date_time, b.extra
FROM windowed AS b JOIN peaks AS p ON b.window_start = p.window_start AND b.window_end = p.window_end AND b.price = p.price
