# Top and Deduplicate, on batches and on streams.
scores: &scores
  type: Create
  config: {elements: [{k: a, v: 3, id: 1}, {k: b, v: 7, id: 2}, {k: a, id: 3}, {k: a, v: 7, id: 4}, {k: b, v: 7, id: 5}, {k: a, v: 1, id: 6}]}
ids: &ids {type: MapToFields, config: {fields: {id: id}}}
stamp: &stamp {type: AssignTimestamps, config: {timestamp: t}}
each: &each {type: global, trigger: {repeat: {count: 1}}, accumulation: retracting}
changes: &changes {type: ToChangelog}
signed: &signed {type: MapToFields, config: {fields: {v: "CASE WHEN retraction THEN -v ELSE v END"}}}
# The total of `a` goes from 9 to 1, and that of `b` stays 5.
fall: &fall
  type: TestStream
  config: {timestamp: t, events: [{rows: [{k: a, t: 1, v: 9}, {k: b, t: 1, v: 5}]}, {rows: [{k: a, t: 2, v: -8}]}]}
running: &running {type: Combine, windowing: *each, config: {group_by: k, combine: {v: sum}}}

cases:
  - name: Top keeps the greatest, and of tied rows the first
    steps: [*scores, {type: Top, config: {n: 2, order_by: v}}, *ids]
    expect: [{id: 2}, {id: 4}]

  - name: Top puts nulls last when it ascends too
    steps: [*scores, {type: Top, config: {n: 2, order_by: v, descending: false}}, *ids]
    expect: [{id: 6}, {id: 1}]

  - name: Top works in each group, which may be short
    steps: [*scores, {type: Top, config: {n: 3, order_by: v, group_by: k}}, *ids]
    expect: [{id: 4}, {id: 1}, {id: 6}, {id: 2}, {id: 5}]

  - name: Top orders each field its own way
    steps: [*scores, {type: Top, config: {n: 1, order_by: [k, v], descending: [false, true]}}, *ids]
    expect: [{id: 4}]

  - name: Top works in each window
    steps: [*fall, {type: Top, windowing: {type: fixed, size: 2s}, config: {n: 1, order_by: v}}]
    expect: [{k: a, t: 1, v: 9}, {k: a, t: 2, v: -8}]

  - name: a pane of Top is taken back whole, and only if it changes
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{rows: [{t: 1, v: 5}, {t: 1, v: 3}]}, {rows: [{t: 2, v: 1}]}, {rows: [{t: 3, v: 4}]}]}}
      - {type: Top, windowing: *each, config: {n: 2, order_by: v}}
      - *changes
      - *signed
    expect: [{v: 5}, {v: 3}, {v: -5}, {v: -3}, {v: 5}, {v: 4}]

  - name: Top brings a row back when the leader is retracted
    steps: [*fall, *running, {type: Top, config: {n: 1, order_by: v}}, *changes, *signed]
    expect: [{v: 9}, {v: -9}, {v: 5}]

  - name: after a grouping the values of rows settle ties
    steps: [*scores, {type: Combine, config: {group_by: k, combine: {v: max}}}, {type: Top, config: {n: 1, order_by: v}}]
    expect: [{k: a, v: 7}]

  - {name: Top on a stream needs windows or a trigger, steps: [*fall, {type: Top, config: {n: 1, order_by: v}}], refuse: [would never fire]}

  - name: Deduplicate compares whole rows by default, and null equals null
    steps: [{type: Create, config: {elements: [{k: a, v: 1}, {k: a}, {k: a, v: 1}, {k: a}, {k: b, v: 1}]}}, {type: Deduplicate}]
    expect: [{k: a, v: 1}, {k: a}, {k: b, v: 1}]

  - name: Deduplicate keeps the first row in the input
    steps: [*scores, {type: Deduplicate, config: {by: k}}, *ids]
    expect: [{id: 1}, {id: 2}]

  - name: Deduplicate keeps the earliest row of the first step, whatever the windows
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{rows: [{k: a, t: 30}, {k: a, t: 20}]}, {rows: [{k: a, t: 10}]}]}}
      - {type: Deduplicate, windowing: {type: fixed, size: 1s}, config: {by: k}}
    expect: [{k: a, t: 20}]

  - name: within counts from the row that was kept
    steps:
      - {type: Create, config: {elements: [{k: a, t: 14}, {k: a, t: 9}, {k: a, t: 0}, {k: a, t: 10}, {k: a, t: 20}]}}
      - *stamp
      - {type: Deduplicate, config: {by: k, within: 10s}}
    expect: [{k: a, t: 0}, {k: a, t: 10}, {k: a, t: 20}]

  - name: within reaches back too, until the watermark has passed it
    steps:
      - type: TestStream
        config:
          timestamp: t
          events: [{rows: [{k: a, t: 5}]}, {watermark: 14}, {rows: [{k: a, t: 1}]}, {watermark: 15}, {rows: [{k: a, t: 6}]}]
      - {type: Deduplicate, config: {by: k, within: 10s}}
    expect: [{k: a, t: 5}, {k: a, t: 6}]

  - name: Deduplicate works in each window after a grouping
    steps:
      - {type: Create, config: {elements: [{k: a, t: 1}, {k: b, t: 1}, {k: a, t: 11}]}}
      - *stamp
      - {type: Combine, windowing: {type: fixed, size: 10s}, config: {group_by: k, combine: {n: {value: t, fn: count}}}}
      - {type: MapToFields, config: {fields: {n: n}}}
      - {type: Deduplicate}
    expect: [{n: 1}, {n: 1}]

  - name: Deduplicate follows retractions
    steps: [*fall, *running, {type: Deduplicate, config: {by: k}}, *changes, *signed]
    expect: [{v: 9}, {v: 5}, {v: -9}, {v: 1}]

  - {name: within needs event time, steps: [*scores, {type: Deduplicate, config: {within: 1m}}], refuse: ["`AssignTimestamps`"]}
  - {name: within takes no retractions, steps: [*fall, *running, {type: Deduplicate, config: {within: 1m}}], refuse: ["`ToChangelog`"]}
