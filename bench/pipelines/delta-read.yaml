# Each page's totals, from a Delta table.
pipeline:
  type: chain
  source:
    type: ReadFromDelta
    config: {table: "{{ input }}"}
  transforms:
    - type: Combine
      config:
        group_by: page
        combine:
          requests: {value: sent, fn: count}
          sent: sum
  sink:
    type: WriteToCsv
    config: {path: "{{ output }}/rows"}
