-- The people who signed up and opened an auction in the same ten seconds.
WITH joiners AS (
  SELECT id, name, window_start, window_end
  FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
  GROUP BY id, name, window_start, window_end
), sellers AS (
  SELECT seller, window_start, window_end
  FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
  GROUP BY seller, window_start, window_end
)
SELECT j.id, j.name, j.window_start
FROM joiners AS j JOIN sellers AS s ON j.id = s.seller AND j.window_start = s.window_start AND j.window_end = s.window_end
