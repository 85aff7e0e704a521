# `etl`, in Python. Beam runs it too.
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
          page: page.upper()
          took_s: took_ms / 1000
          sent: sent
  sink:
    type: WriteToParquet
    config: {path: "{{ output }}/rows"}
