-- Each bid's channel as a number, from its name or else from its URL.
WITH numbered AS (
  SELECT auction, bidder, price, channel,
    CASE lower(channel)
      WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
      ELSE regexp_match(url, '[&?]channel_id=([^&]*)')[1]
    END AS channel_id
  FROM bid
)
SELECT * FROM numbered WHERE channel_id IS NOT NULL
