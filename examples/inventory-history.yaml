# Gives each item's stock at the end of every day, from the table that inventory-load.yaml wrote.
#
#   penstock run examples/inventory-history.yaml

pipeline:
  type: chain
  transforms:
    - type: ReadFromDelta
      config: {table: out/movements}
    - type: Sql
      config:
        query: |
          WITH changes AS (
            SELECT item, CAST(moved_at AS DATE) AS day, sum(change) AS change FROM PCOLLECTION GROUP BY ALL
          ), days AS (
            SELECT unnest(generate_series(min(day), max(day), INTERVAL '1' DAY)) AS day FROM changes
          ), items AS (
            SELECT DISTINCT item FROM changes
          )
          SELECT day, item, sum(coalesce(change, 0)) OVER (PARTITION BY item ORDER BY day) AS stock
          FROM days CROSS JOIN items LEFT JOIN changes USING (item, day)
          ORDER BY day, item
    - type: WriteToCsv
      config: {path: "-"}
