-- Large bids, with some computed columns.
SELECT auction, bidder, price * 0.908 AS euros, date_time, extra,
  CASE
    WHEN EXTRACT(HOUR FROM date_time) BETWEEN 8 AND 18 THEN 'day'
    WHEN EXTRACT(HOUR FROM date_time) NOT BETWEEN 7 AND 19 THEN 'night'
    ELSE 'twilight'
  END AS period_of_day,
  char_length(extra) - char_length(replace(extra, 'c', '')) AS letters_c
FROM bid
WHERE price * 0.908 > 1000000 AND price * 0.908 < 50000000
