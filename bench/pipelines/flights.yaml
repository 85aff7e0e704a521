# Each airport's mean departure delay, by day. A cancelled flight's delay is `NA`.
pipeline:
  type: chain
  source:
    type: ReadFromCsv
    config: {path: "{{ input }}/*"}
  transforms:
    - type: Combine
      config:
        group_by: [origin, year, month, day]
        combine:
          delay: {value: dep_delay, fn: mean}
  sink:
    type: WriteToCsv
    config: {path: "{{ output }}/rows"}
