-- How many bids each bidder made in each ten seconds of processing time.
WITH received AS (SELECT bidder, now() AS arrival FROM bid)
SELECT bidder, count(*) AS bids, window_start, window_end
FROM TABLE(TUMBLE(TABLE received, DESCRIPTOR(arrival), INTERVAL '10' SECOND))
GROUP BY bidder, window_start, window_end
