-- Every bid, with the day and minute that it would be filed under.
SELECT auction, bidder, price, date_time, extra,
  to_char(date_time, '%Y-%m-%d') AS filed_day, to_char(date_time, '%H:%M') AS filed_minute
FROM bid
