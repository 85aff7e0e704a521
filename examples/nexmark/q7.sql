-- The highest bids of each ten seconds.
WITH windowed AS (
  SELECT * FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
), ranked AS (
  SELECT *, rank() OVER (PARTITION BY window_start, window_end ORDER BY price DESC) AS place FROM windowed
)
SELECT auction, bidder, price, date_time, extra FROM ranked WHERE place <= 1
