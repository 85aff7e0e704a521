# Six sales that arrive out of order, totalled in two-minute windows with early, on-time and late panes.
# docs/time-and-windows.md walks through it.
#
#   penstock run examples/panes.yaml
#   penstock run examples/panes.yaml -p mode=retracting

pipeline:
  type: chain
  transforms:
    - type: TestStream
      config:
        timestamp: ts
        events:
          - clock: "2026-03-02T09:00:40Z"
          - rows: [{amount: 4, ts: "2026-03-02T09:00:30Z"}]
          - clock: "2026-03-02T09:01:00Z"
          - clock: "2026-03-02T09:02:15Z"
          - rows: [{amount: 3, ts: "2026-03-02T09:02:10Z"}]
          - clock: "2026-03-02T09:02:25Z"
          - rows: [{amount: 2, ts: "2026-03-02T09:01:20Z"}]
          - clock: "2026-03-02T09:02:45Z"
          - watermark: "2026-03-02T09:02:00Z"
          - clock: "2026-03-02T09:03:00Z"
          - clock: "2026-03-02T09:03:30Z"
          - rows: [{amount: 7, ts: "2026-03-02T09:00:50Z"}]
          - clock: "2026-03-02T09:04:05Z"
          - rows: [{amount: 5, ts: "2026-03-02T09:03:30Z"}]
          - clock: "2026-03-02T09:04:30Z"
          - watermark: "2026-03-02T09:04:00Z"
          - clock: "2026-03-02T09:04:50Z"
          - rows: [{amount: 1, ts: "2026-03-02T09:01:40Z"}]
    - type: WindowInto
      windowing:
        type: fixed
        size: 2m
        trigger: {watermark: {early: {period: 1m}, late: {count: 1}}}
        allowed_lateness: 2m
        accumulation: "{{ mode | default('accumulating') }}"
    - type: Combine
      name: Totals
      config: {group_by: [], combine: {amount: sum}}
    - type: ExtractWindowingInfo
      config: {fields: [window_start, window_end, pane_info]}
    - type: ToChangelog
    - type: MapToFields
      config:
        fields:
          start: window_start
          end: window_end
          timing: pane_info.timing
          amount: CASE WHEN retraction THEN -amount ELSE amount END
    - type: WriteToJson
      config: {path: "-"}
