# Draws a histogram of the latencies in a log whose fields are separated by spaces.
#
#   penstock run examples/latency-histogram.yaml

pipeline:
  type: chain
  transforms:
    - type: ReadFromCsv
      config:
        path: examples/data/access.log
        delimiter: " "
        names: [ts, method, path, status, latency_ms]
    - type: Sql
      config:
        query: |
          SELECT latency_ms / 100 * 100 AS from_ms, count(*) AS requests, repeat('#', count(*)) AS bar
          FROM PCOLLECTION
          GROUP BY from_ms
          ORDER BY from_ms
    - type: WriteToCsv
      config: {path: "-"}
