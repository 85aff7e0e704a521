# Counts the rows of each key in each window, from standard input to standard output.
pipeline:
  type: chain
  source:
    type: ReadFromJson
    config:
      path: "-"
      schema:
        type: object
        properties:
          seen: {type: string, format: date-time}
          key: {type: integer}
      event_time: {field: seen, max_delay: 0s}
  transforms:
    - type: WindowInto
      windowing: {{ windowing }}
    - type: Combine
      config:
        group_by: key
        combine:
          rows: {value: key, fn: count}
    - type: ExtractWindowingInfo
      config: {fields: [window_end]}
  sink:
    type: WriteToJson
    config: {path: "-"}
