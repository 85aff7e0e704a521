# `etl`, in Python. Beam runs it too, and needs the types stated to write Parquet.
pipeline:
  type: chain
  source:
    type: ReadFromCsv
    config: {path: "{{ input }}/*"}
  transforms:
    - type: Filter
      config: {language: python, keep: status != 500}
    - type: MapToFields
      config:
        language: python
        fields:
          seen: {expression: seen, output_type: {type: string, format: date-time}}
          visitor: visitor
          page: {expression: page.upper(), output_type: string}
          took_s: {expression: took_ms / 1000, output_type: number}
          sent: sent
  sink:
    type: WriteToParquet
    config: {path: "{{ output }}/rows"}
