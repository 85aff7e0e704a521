# `etl`, with one field computed by a function that is called for each row.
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
        language: "{{ language }}"
        append: true
        drop: page
        fields:
          page: {callable: "{{ callable }}", output_type: string}
    - type: MapToFields
      config:
        fields:
          seen: CAST(seen AS TIMESTAMP)
          visitor: visitor
          page: page
          took_s: took_ms / 1000
          sent: sent
  sink:
    type: WriteToParquet
    config: {path: "{{ output }}/rows"}
