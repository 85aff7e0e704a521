# Totals the requests of each key in each window.
pipeline:
  type: chain
  source:
    type: {{ reader }}
    config:
      path: "{{ input }}/*"
      event_time: {field: seen, max_delay: 5s}
  transforms:
    - type: WindowInto
      windowing: {{ windowing }}
    - type: Combine
      config:
        group_by: {{ key }}
        combine:
          requests: {value: sent, fn: count}
          sent: sum
    - type: ExtractWindowingInfo
      config:
        fields: {opened: window_start}
{% if "retracting" in windowing %}
    - type: ToChangelog
{% endif %}
  sink:
    type: WriteToCsv
    config: {path: "{{ output }}/rows"}
