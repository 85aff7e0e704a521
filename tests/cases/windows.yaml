# Which windows rows fall in, and the time that a pane is stamped with.
stamp: &stamp {type: AssignTimestamps, config: {timestamp: t}}
sum: &sum {type: Combine, config: {group_by: [], combine: {v: sum}}}
span: &span {type: ExtractWindowingInfo, config: {fields: {w: window_string}}}
bounds: &bounds {type: ExtractWindowingInfo, config: {fields: {from: window_start, to: window_end}}}
time: &time {type: ExtractWindowingInfo, config: {fields: {t: timestamp}}}
five: &five {type: Create, config: {elements: [{t: 3, v: 4}, {t: 1, v: 1}, {t: 5, v: 16}, {t: 2, v: 2}, {t: 4, v: 8}]}}
straggler: &straggler
  type: TestStream
  config: {timestamp: t, events: [{watermark: 5}, {rows: [{t: 2, v: 1}, {t: 6, v: 2}]}, {rows: [{t: 8, v: 4}]}]}

cases:
  - name: a window holds its start and not its end
    steps:
      - {type: Create, config: {elements: [{t: -0.000001, v: 1}, {t: 0, v: 2}, {t: 9.999999, v: 4}, {t: 10, v: 8}]}}
      - *stamp
      - {<<: *sum, windowing: {type: fixed, size: 10s}}
      - *span
    expect: [{v: 1, w: "[-10.0, 0.0)"}, {v: 6, w: "[0.0, 10.0)"}, {v: 8, w: "[10.0, 20.0)"}]

  - name: sliding windows take any size, period and offset
    steps: [*five, *stamp, {<<: *sum, windowing: {type: sliding, size: 3s, period: 2s, offset: 1s}}, *span]
    expect: [{v: 1, w: "[-1.0, 2.0)"}, {v: 7, w: "[1.0, 4.0)"}, {v: 28, w: "[3.0, 6.0)"}, {v: 16, w: "[5.0, 8.0)"}]

  - name: sliding windows take a pane that is stamped beyond the global window
    steps:
      - *five
      - *stamp
      - *sum
      - {<<: *sum, windowing: {type: fixed, size: 1d, offset: 1h}}
      - {<<: *sum, windowing: {type: sliding, size: 2s, period: 1s}}
    expect: [{v: 31}, {v: 31}]

  - name: sessions that only touch do not merge
    steps:
      - {type: Create, config: {elements: [{t: 0, v: 1}, {t: 5, v: 2}, {t: 9, v: 4}]}}
      - *stamp
      - {<<: *sum, windowing: {type: sessions, gap: 5s}}
      - *span
    expect: [{v: 1, w: "[0.0, 5.0)"}, {v: 6, w: "[5.0, 14.0)"}]

  - name: a later grouping does not merge sessions again
    steps:
      - {type: Create, config: {elements: [{k: a, t: 0, v: 1}, {k: b, t: 0, v: 2}, {k: c, t: 1, v: 4}]}}
      - *stamp
      - {type: Combine, windowing: {type: sessions, gap: 5s}, config: {group_by: k, combine: {v: sum}}}
      - *sum
      - *span
    expect: [{v: 3, w: "[0.0, 5.0)"}, {v: 4, w: "[1.0, 6.0)"}]

  - name: a calendar day is 25 hours long when the clocks go back
    steps:
      - {type: Create, config: {elements: [{t: "2026-10-24T22:00:00Z", v: 1}, {t: "2026-10-25T22:59:59Z", v: 2}]}}
      - *stamp
      - {<<: *sum, windowing: {type: calendar, unit: day, time_zone: Europe/Paris}}
      - *bounds
    expect: [{v: 3, from: "2026-10-24T22:00:00Z", to: "2026-10-25T23:00:00Z"}]

  - name: a day whose midnight is skipped starts when the clocks go forward
    steps:
      - {type: Create, config: {elements: [{t: "2026-03-08T12:00:00Z", v: 1}]}}
      - *stamp
      - {<<: *sum, windowing: {type: calendar, unit: day, time_zone: America/Havana}}
      - *bounds
    expect: [{v: 1, from: "2026-03-08T05:00:00Z", to: "2026-03-09T04:00:00Z"}]

  - name: a week starts on Monday, across the turn of the year too
    steps:
      - {type: Create, config: {elements: [{t: "2025-12-29", v: 1}, {t: "2026-01-04", v: 2}, {t: "2026-01-05", v: 4}]}}
      - *stamp
      - {<<: *sum, windowing: {type: calendar, unit: week}}
      - *bounds
    expect:
      - {v: 3, from: "2025-12-29T00:00:00Z", to: "2026-01-05T00:00:00Z"}
      - {v: 4, from: "2026-01-05T00:00:00Z", to: "2026-01-12T00:00:00Z"}

  - name: a month holds its leap day
    steps:
      - {type: Create, config: {elements: [{t: "2028-02-01", v: 1}, {t: "2028-02-29 23:59", v: 2}]}}
      - *stamp
      - {<<: *sum, windowing: {type: calendar, unit: month}}
      - *bounds
    expect: [{v: 3, from: "2028-02-01T00:00:00Z", to: "2028-03-01T00:00:00Z"}]

  - name: a year turns at midnight in its zone
    steps:
      - {type: Create, config: {elements: [{t: "2026-12-31T18:30:00Z", v: 1}]}}
      - *stamp
      - {<<: *sum, windowing: {type: calendar, unit: year, time_zone: Asia/Kolkata}}
      - *bounds
    expect: [{v: 1, from: "2026-12-31T18:30:00Z", to: "2027-12-31T18:30:00Z"}]

  - name: count windows span their rows, and end with a short one
    steps: [*five, *stamp, {<<: *sum, windowing: {type: count, size: 3}}, *span]
    expect: [{v: 7, w: "[1.0, 3.000001)"}, {v: 24, w: "[4.0, 5.000001)"}]

  - name: no short count window comes if every row was in a full one
    steps: [*five, *stamp, {<<: *sum, windowing: {type: count, size: 3, period: 2}}]
    expect: [{v: 7}, {v: 28}]

  - name: the short count window is the oldest unfinished one
    steps: [*five, *stamp, {<<: *sum, windowing: {type: count, size: 4, period: 2}}]
    expect: [{v: 15}, {v: 28}]

  - name: count windows skip rows when their period is above their size
    steps: [*five, *stamp, {<<: *sum, windowing: {type: count, size: 1, period: 3}}]
    expect: [{v: 1}, {v: 8}]

  - name: count windows take tied rows in input order, across steps too
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{rows: [{t: 2, v: 4}, {t: 2, v: 2}]}, {rows: [{t: 2, v: 1}, {t: 1, v: 8}]}]}}
      - {<<: *sum, windowing: {type: count, size: 2}}
    expect: [{v: 12}, {v: 3}]

  - name: count windows take no trigger
    steps: [*straggler, {<<: *sum, windowing: {type: count, size: 2, trigger: {count: 1}, accumulation: discarding}}]
    refuse: [count windows, trigger]

  - name: count windows take no lateness
    steps: [*straggler, {<<: *sum, windowing: {type: count, size: 2, allowed_lateness: 1m, accumulation: discarding}}]
    refuse: [count windows, allowed_lateness]

  - name: a row behind the watermark has no say in the earliest time
    steps: [*straggler, {<<: *sum, windowing: {type: fixed, size: 10s, timestamp_combiner: earliest}}, *time]
    expect: [{v: 7, t: "1970-01-01T00:00:06Z"}]

  - name: a pane in which no row has a say is stamped at the end of its window
    steps: [*straggler, {<<: *sum, windowing: {type: fixed, size: 6s, timestamp_combiner: latest}}, *time]
    expect: [{v: 1, t: "1970-01-01T00:00:05.999999Z"}, {v: 6, t: "1970-01-01T00:00:08Z"}]

  - name: discarding starts the earliest time afresh in each pane
    steps:
      - *straggler
      - {<<: *sum, windowing: {type: global, trigger: {repeat: {count: 1}}, accumulation: discarding, timestamp_combiner: earliest}}
      - *time
    expect: [{v: 3, t: "1970-01-01T00:00:06Z"}, {v: 4, t: "1970-01-01T00:00:08Z"}]

  - name: accumulating keeps the earliest time
    steps:
      - *straggler
      - {<<: *sum, windowing: {type: global, trigger: {repeat: {count: 1}}, accumulation: accumulating, timestamp_combiner: earliest}}
      - *time
    expect: [{v: 3, t: "1970-01-01T00:00:06Z"}, {v: 7, t: "1970-01-01T00:00:06Z"}]
