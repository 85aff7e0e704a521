-- The mean winning price in each category.
WITH winners AS (
  SELECT a.category, max(b.price) AS price
  FROM auction AS a JOIN bid AS b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
  GROUP BY a.id, a.category
)
SELECT category, avg(price) AS mean_price FROM winners GROUP BY category
