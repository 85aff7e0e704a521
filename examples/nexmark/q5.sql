-- Every two seconds, the auctions with the most bids in the last ten.
WITH counts AS (
  SELECT window_start, window_end, auction, count(*) AS bids
  FROM TABLE(HOP(TABLE bid, DESCRIPTOR(date_time), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
  GROUP BY window_start, window_end, auction
), peaks AS (
  SELECT window_start, window_end, max(bids) AS bids FROM counts GROUP BY window_start, window_end
)
SELECT c.window_start, c.auction, c.bids
FROM counts AS c JOIN peaks AS p
  ON c.window_start = p.window_start AND c.window_end = p.window_end AND c.bids >= p.bids
