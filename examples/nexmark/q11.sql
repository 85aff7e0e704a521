-- How many bids each bidder made in each burst of activity.
SELECT bidder, count(*) AS bids,
  SESSION_START(date_time, INTERVAL '10' SECOND) AS opened, SESSION_END(date_time, INTERVAL '10' SECOND) AS closed
FROM bid
GROUP BY bidder, SESSION(date_time, INTERVAL '10' SECOND)
