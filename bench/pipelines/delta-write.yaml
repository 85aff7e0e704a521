# The same as `etl`, into a Delta table.
pipeline:
  type: chain
  source:
    type: ReadFromCsv
    config: {path: "{{ input }}/*"}
  transforms:
    - type: Filter
      config: {keep: status != 500}
    - type: MapToFields
      config:
        fields:
          seen: CAST(seen AS TIMESTAMP)
          visitor: visitor
          page: upper(page)
          took_s: took_ms / 1000
          sent: sent
  sink:
    type: WriteToDelta
    config: {table: "{{ output }}"}
