-- Each auction's ten highest bids.
WITH ranked AS (
  SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC) AS place FROM bid
)
SELECT * FROM ranked WHERE place <= 10
