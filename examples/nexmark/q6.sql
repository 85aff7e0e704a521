-- Each seller's mean winning price over ten auctions.
WITH winners AS (
  SELECT a.id, a.seller, a.expires, max(b.price) AS price
  FROM auction AS a JOIN bid AS b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
  GROUP BY a.id, a.seller, a.expires
)
SELECT seller, id, avg(price) OVER (PARTITION BY seller ORDER BY expires, id ROWS 9 PRECEDING) AS mean_price
FROM winners
