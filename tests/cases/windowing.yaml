# The `windowing` block and the transforms about time: each spelling, and each refusal.
times: &times {type: Create, config: {elements: [{t: 0}, {t: 4}, {t: 5}, {t: 30}]}}
stamp: &stamp {type: AssignTimestamps, config: {timestamp: t}}
count: &count {type: Combine, config: {group_by: [], combine: {n: {value: t, fn: count}}}}
span: &span {type: ExtractWindowingInfo, config: {fields: {w: window_string}}}
script: &script
  type: TestStream
  config: {timestamp: t, events: [{rows: [{t: 1}]}, {rows: [{t: 2}]}, {clock: 1.5}, {watermark: "1970-01-01T00:00:10Z"}, {rows: [{t: 3}]}]}

cases:
  - name: fixed windows take an offset, which may be negative
    steps: [*times, *stamp, {type: WindowInto, windowing: {type: fixed, size: 10, offset: -5s}}, *count, *span]
    expect: [{n: 2, w: "[-5.0, 5.0)"}, {n: 1, w: "[5.0, 15.0)"}, {n: 1, w: "[25.0, 35.0)"}]

  - name: WindowInto takes its windowing inside the config, as text too
    steps: [*times, *stamp, {type: WindowInto, config: {windowing: "{type: sessions, gap: 0.25m}"}}, *count, *span]
    expect: [{n: 3, w: "[0.0, 20.0)"}, {n: 1, w: "[30.0, 45.0)"}]

  - name: a row between two sliding windows is in neither
    steps: [*times, *stamp, {<<: *count, windowing: {type: sliding, size: 5s, period: 20s}}, *span]
    expect: [{n: 2, w: "[0.0, 5.0)"}]

  - name: the global window undoes an earlier windowing
    steps: [*times, *stamp, {type: WindowInto, windowing: {type: fixed, size: 1s}}, {<<: *count, windowing: {type: global}}]
    expect: [{n: 4}]

  - name: calendar windows follow their time zone
    steps: [*times, *stamp, {<<: *count, windowing: {type: calendar, unit: month, time_zone: Asia/Tokyo}}, {type: ExtractWindowingInfo}]
    expect: [{n: 4, timestamp: "1970-01-31T14:59:59.999999Z", window_start: "1969-12-31T15:00:00Z", window_end: "1970-01-31T15:00:00Z"}]

  - name: the period of count windows is their size by default
    steps: [*times, *stamp, {<<: *count, windowing: {type: count, size: 3}}]
    expect: [{n: 3}, {n: 1}]

  - name: the timestamp combiner stamps the pane
    steps:
      - *times
      - *stamp
      - {<<: *count, windowing: {type: fixed, size: 1d, timestamp_combiner: latest}}
      - {type: ExtractWindowingInfo, config: {fields: [timestamp]}}
    expect: [{n: 4, timestamp: "1970-01-01T00:00:30Z"}]

  - name: early and late triggers, lateness and accumulation reach the grouping
    steps:
      - *script
      - <<: *count
        windowing:
          type: fixed
          size: 10s
          trigger: {watermark: {early: {any: [{when: t = 1}, {all: [{count: 9}, {delay: 1h}]}]}, late: {count: 1}}}
          allowed_lateness: forever
          accumulation: accumulating
    expect: [{n: 1}, {n: 2}, {n: 3}]

  - name: late rows that nothing reads are saved, and not counted as written
    steps: [*script, {<<: *count, name: Per window, windowing: {type: fixed, size: 10s}}]
    expect: [{n: 2}]
    says: ["3 rows read, 1 written, 0 rejected, 1 late", /late/Per_window-*]
    outputs:
      .penstock/pipeline-*/late/Per_window-*: ['{"t":3,"missed_windows":[{"start":"1970-01-01T00:00:00Z","end":"1970-01-01T00:00:10Z"}]}']

  - name: AssignTimestamps sets the watermark of a stream anew
    steps:
      - {type: TestStream, config: {timestamp: sent, events: [{rows: [{sent: 0, t: 25}]}, {rows: [{sent: 0, t: 1}, {sent: 0, t: 12}]}]}}
      - {type: AssignTimestamps, config: {timestamp: t, max_delay: 10s}}
      - {<<: *count, windowing: {type: fixed, size: 10s}}
      - *span
    expect: [{n: 1, w: "[10.0, 20.0)"}, {n: 1, w: "[20.0, 30.0)"}]
    says: [1 late]

  - name: a misspelt window type gets the nearest one
    steps: [*times, {type: WindowInto, windowing: {type: session, gap: 1m}}]
    refuse: ["did you mean `sessions`?"]

  - name: a key of another window type is refused
    steps: [*times, {type: WindowInto, windowing: {type: fixed, size: 1m, period: 1s}}]
    refuse: [unknown key `period` in fixed windowing]

  - name: sliding windows need a period
    steps: [*times, {type: WindowInto, windowing: {type: sliding, size: 1m}}]
    refuse: ["`period` is missing"]

  - {name: a window has some length, steps: [*times, {type: WindowInto, windowing: {type: fixed, size: 0s}}], refuse: [above zero]}
  - {name: a length has a known unit, steps: [*times, {type: WindowInto, windowing: {type: fixed, size: 5 min}}], refuse: ["`5 min`", 5m]}
  - {name: WindowInto needs a windowing, steps: [*times, {type: WindowInto}], refuse: [needs `windowing`]}

  - name: a row may not be in millions of windows
    steps: [*times, {type: WindowInto, windowing: {type: sliding, size: 1d, period: 1ms}}]
    refuse: [86400000 windows, longer `period`]

  - name: a misspelt time zone gets the nearest one
    steps: [*times, {type: WindowInto, windowing: {type: calendar, unit: day, time_zone: Europe/Pariss}}]
    refuse: ["did you mean `Europe/Paris`?"]

  - name: a misspelt trigger gets the nearest one, at any depth
    steps: [*script, {type: WindowInto, windowing: {type: global, trigger: {sequence: [{repeat: {cuont: 1}}]}}}]
    refuse: ["did you mean `count`?"]

  - name: two triggers in one map are refused
    steps: [*script, {type: WindowInto, windowing: {type: global, trigger: {count: 1, period: 1m}}}]
    refuse: [expected one trigger, "`any`"]

  - name: until needs a repeat
    steps: [*script, {type: WindowInto, windowing: {type: global, trigger: {count: 1, until: watermark}}}]
    refuse: [needs a `repeat`]

  - name: a list of triggers is not empty
    steps: [*script, {type: WindowInto, windowing: {type: global, trigger: {any: []}}}]
    refuse: [at least one trigger]

  - name: a windowing that can fire twice must state its accumulation
    steps: [*script, {<<: *count, windowing: {type: fixed, size: 10s, allowed_lateness: 1m}}]
    refuse: [accumulation]

  - name: an event is one thing
    steps: [{type: TestStream, config: {timestamp: t, events: [{rows: [{t: 1}], watermark: 2}]}}]
    refuse: [exactly one of]

  - name: a watermark is a time
    steps: [{type: TestStream, config: {timestamp: t, events: [{watermark: noon}]}}]
    refuse: ["`noon` is not a date-time"]
