# Turns a click log into each user's sessions. A session ends after 30 minutes without a click.
#
#   penstock run examples/sessions.yaml
#   penstock run examples/sessions.yaml -p input='logs/*.csv' -p output=out/sessions

pipeline:
  type: chain
  transforms:
    - type: ReadFromCsv
      config:
        path: "{{ input | default('examples/data/clicks.csv') }}"
        event_time: {field: ts, max_delay: 5s}
    - type: WindowInto
      windowing: {type: sessions, gap: 30m}
    - type: Combine
      config:
        group_by: user_id
        combine:
          first_click: {value: ts, fn: min}
          last_click: {value: ts, fn: max}
          clicks: {value: path, fn: count}
          bytes: {value: size, fn: sum}
    - type: WriteToCsv
      config:
        path: "{{ output | default('-') }}"
