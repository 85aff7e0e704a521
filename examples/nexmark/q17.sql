-- Each auction's bids and prices on each day.
SELECT auction, CAST(date_time AS DATE) AS bid_day,
  count(*) AS bids,
  count(*) FILTER (WHERE price < 10000) AS low_bids,
  count(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bids,
  count(*) FILTER (WHERE price >= 1000000) AS high_bids,
  min(price) AS lowest, max(price) AS highest, avg(price) AS mean_price, sum(price) AS total
FROM bid
GROUP BY auction, CAST(date_time AS DATE)
