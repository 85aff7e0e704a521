# Which rows are late, and where they go.
sum: &sum {type: Combine, name: Sum, config: {group_by: [], combine: {v: sum}}}
grouping: &grouping {<<: *sum, input: TestStream}
print: &print {type: WriteToJson, input: [Sum, Sum.late], config: {path: "-"}}
first: &first {start: "1970-01-01T00:00:00Z", end: "1970-01-01T00:00:10Z"}

cases:
  - name: a row behind the watermark is not late while its window is open
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{watermark: 9.999999}, {rows: [{t: 0, v: 1}]}]}}
      - {<<: *sum, windowing: {type: fixed, size: 10s}}
    expect: [{v: 1}]
    says: [0 late]

  - name: a window closes when the watermark reaches its end and its lateness
    pipeline:
      transforms:
        - type: TestStream
          config: {timestamp: t, events: [{watermark: 14.999999}, {rows: [{t: 1, v: 1}]}, {watermark: 15}, {rows: [{t: 2, v: 2}]}]}
        - {<<: *grouping, windowing: {type: fixed, size: 10s, allowed_lateness: 5s, accumulation: accumulating}}
        - *print
    expect: [{v: 1}, {t: 2, v: 2, missed_windows: [*first]}]

  - name: no row is late for ever
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{watermark: "9000-01-01"}, {rows: [{t: 0, v: 1}]}]}}
      - {<<: *sum, windowing: {type: fixed, size: 10s, allowed_lateness: forever, accumulation: discarding}}
    expect: [{v: 1}]

  - name: a row counts in its open windows, and goes once to the cold path for the others
    pipeline:
      transforms:
        - {type: TestStream, config: {timestamp: t, events: [{watermark: 13}, {rows: [{t: 7, v: 1}]}]}}
        - {<<: *grouping, windowing: {type: sliding, size: 10s, period: 3s}}
        - *print
    expect: [{v: 1}, {t: 7, v: 1, missed_windows: [*first, {start: "1970-01-01T00:00:03Z", end: "1970-01-01T00:00:13Z"}]}]

  - name: a row in no window misses none
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{watermark: 99}, {rows: [{t: 7, v: 1}]}]}}
      - {<<: *sum, windowing: {type: sliding, size: 5s, period: 10s}}
    expect: []
    says: [0 late]

  - name: a row is late if its own session has closed, even beside an open one
    pipeline:
      transforms:
        - {type: TestStream, config: {timestamp: t, events: [{rows: [{t: 5, v: 1}]}, {watermark: 10}, {rows: [{t: 0, v: 2}, {t: 1, v: 4}]}]}}
        - {<<: *grouping, windowing: {type: sessions, gap: 10s}}
        - *print
    expect: [{v: 5}, {t: 0, v: 2, missed_windows: [*first]}]

  - name: a row that would have joined a closed session starts another
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{rows: [{t: 0, v: 1}]}, {watermark: 10}, {rows: [{t: 5, v: 2}]}]}}
      - {<<: *sum, windowing: {type: sessions, gap: 10s}}
      - {type: ExtractWindowingInfo, config: {fields: {w: window_string}}}
    expect: [{v: 1, w: "[0.0, 10.0)"}, {v: 2, w: "[5.0, 15.0)"}]

  - name: a row behind the watermark is late for count windows
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{watermark: 5}, {rows: [{t: 4, v: 1}, {t: 5, v: 2}]}]}}
      - {<<: *sum, windowing: {type: count, size: 2}}
    expect: [{v: 2}]
    says: [1 late]

  - name: rows are judged against the watermark before their step
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{rows: [{t: 50, v: 1}, {t: 1, v: 2}]}, {rows: [{t: 2, v: 4}]}]}}
      - {type: AssignTimestamps, config: {timestamp: t, max_delay: 0s}}
      - {<<: *sum, windowing: {type: fixed, size: 10s}}
    expect: [{v: 1}, {v: 2}]
    says: [1 late]

  - name: a pane that is yet to come is not late for the next grouping
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{rows: [{t: 1, v: 1}]}, {watermark: 50}, {watermark: 60}]}}
      - {<<: *sum, windowing: {type: fixed, size: 1m, timestamp_combiner: earliest}}
      - {<<: *sum, name: Again, windowing: {type: fixed, size: 10s}}
    expect: [{v: 1}]
    says: [0 late]

  - name: a late pane can be late for the next grouping
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{watermark: 50}, {rows: [{t: 1, v: 1}]}]}}
      - {<<: *sum, windowing: {type: fixed, size: 10s, allowed_lateness: 1m, accumulation: discarding}}
      - {<<: *sum, name: Again, windowing: {type: fixed, size: 20s}}
    expect: []
    says: [1 late, /late/Again-*]

  - name: a short count window is not late for new windows after a regrouping
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{rows: [{t: 1, v: 1}]}, {watermark: 50}]}}
      - {<<: *sum, windowing: {type: count, size: 2}}
      - {<<: *sum, name: Again}
      - {<<: *sum, name: Anew, windowing: {type: fixed, size: 10s}}
    expect: [{v: 1}]
    says: [0 late]
