# Cleans a click log into Parquet, and sets the failed requests aside as JSON.
#
#   penstock run examples/etl.yaml -p input='logs/*.csv' -p output=warehouse

{% set output = output | default('out') %}
pipeline:
  transforms:
    - type: ReadFromCsv
      name: Clicks
      config:
        path: "{{ input | default('examples/data/clicks.csv') }}"
    - type: Partition
      name: Outcome
      input: Clicks
      config:
        by: CASE WHEN status < 400 THEN 'served' ELSE 'failed' END
        outputs: [served, failed]
    - type: MapToFields
      name: Clean
      input: Outcome.served
      config:
        append: true
        drop: [ts, status, latency_ms]
        fields:
          ts: CAST(ts AS TIMESTAMP)
          latency_s: latency_ms / 1000
    - type: WriteToParquet
      input: Clean
      config: {path: "{{ output }}/clicks", file_name_suffix: .parquet}
    - type: WriteToJson
      input: Outcome.failed
      config: {path: "{{ output }}/failed", file_name_suffix: .json}
