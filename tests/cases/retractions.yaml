# How the panes of a window relate, and how retractions pass through later steps.
sum: &sum {type: Combine, config: {group_by: k, combine: {v: sum}}}
each: &each {type: global, trigger: {repeat: {count: 1}}, accumulation: retracting}
running: &running {<<: *sum, windowing: *each}
changes: &changes {type: ToChangelog}
signed: &signed {type: MapToFields, config: {fields: {v: "CASE WHEN retraction THEN -v ELSE v END"}}}
three: &three
  type: TestStream
  config: {timestamp: t, events: [{rows: [{k: a, t: 1, v: 1}]}, {rows: [{k: a, t: 2, v: 2}]}, {rows: [{k: a, t: 3, v: 4}]}]}
# The total of `a` goes from 3 to 8, and that of `b` stays 5.
overtake: &overtake
  type: TestStream
  config: {timestamp: t, events: [{rows: [{k: a, t: 1, v: 3}, {k: b, t: 1, v: 5}]}, {rows: [{k: a, t: 2, v: 5}]}]}
revised: &revised
  type: TestStream
  config: {timestamp: t, events: [{rows: [{k: a, t: 1, v: 1}]}, {watermark: 30}, {rows: [{k: a, t: 2, v: 2}]}]}
# With `small`, a row of 1 stamped at 1 s stands, and one stamped at 45 s comes and goes.
rise: &rise
  type: TestStream
  config:
    timestamp: t
    events: [{rows: [{k: a, t: 1, v: 1}, {k: a, t: 45, v: 2}]}, {watermark: 30}, {rows: [{k: a, t: 45, v: 9}]}]
stamped: &stamped {<<: *sum, windowing: {<<: *each, type: fixed, size: 10s, timestamp_combiner: latest}}
small: &small {type: Filter, config: {keep: v < 5}}
lenient: &lenient {type: fixed, size: 10s, allowed_lateness: 1m, accumulation: retracting}

cases:
  - name: a discarding pane holds the rows since the last
    steps: [*three, {<<: *sum, windowing: {<<: *each, accumulation: discarding}}, *changes, *signed]
    expect: [{v: 1}, {v: 2}, {v: 4}]

  - name: an accumulating pane holds all the rows so far
    steps: [*three, {<<: *sum, windowing: {<<: *each, accumulation: accumulating}}, *changes, *signed]
    expect: [{v: 1}, {v: 3}, {v: 7}]

  - name: a retracting pane takes the last one back
    steps: [*three, *running, *changes, *signed]
    expect: [{v: 1}, {v: -1}, {v: 3}, {v: -3}, {v: 7}]

  - name: a pane that changes nothing is left out
    steps: [*three, {type: Combine, windowing: *each, config: {group_by: k, combine: {v: min}}}, *changes, *signed]
    expect: [{v: 1}]

  - name: a retraction keeps the window, time and pane of its row
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{rows: [{k: a, t: 0, v: 1}]}, {watermark: 10}, {rows: [{k: a, t: 1, v: 2}]}]}}
      - {<<: *sum, windowing: {type: sessions, gap: 5s, allowed_lateness: 1m, accumulation: retracting}}
      - {type: ExtractWindowingInfo, config: {fields: [timestamp, window_string, pane_info]}}
      - *changes
      - {type: MapToFields, config: {fields: {v: v, t: timestamp, w: window_string, at: pane_info.timing, back: retraction}}}
    expect:
      - {v: 1, t: "1970-01-01T00:00:04.999999Z", w: "[0.0, 5.0)", at: ON_TIME, back: false}
      - {v: 1, t: "1970-01-01T00:00:04.999999Z", w: "[0.0, 5.0)", at: ON_TIME, back: true}
      - {v: 3, t: "1970-01-01T00:00:05.999999Z", w: "[0.0, 6.0)", at: LATE, back: false}

  - name: a filter lets through the retractions of the rows that it kept
    steps: [*three, *running, {type: Filter, config: {keep: v != 3}}, *changes, *signed]
    expect: [{v: 1}, {v: -1}, {v: 7}]

  - name: Explode takes back every item
    steps:
      - *three
      - {type: Combine, windowing: *each, config: {group_by: k, combine: {v: group}}}
      - {type: Explode, config: {fields: v}}
      - *changes
      - *signed
    expect: [{v: 1}, {v: -1}, {v: 1}, {v: 2}, {v: -1}, {v: -2}, {v: 1}, {v: 2}, {v: 4}]

  - name: a later minimum rises when its row is taken back
    steps: [*overtake, *running, {type: Combine, config: {group_by: [], combine: {v: min}}}, *changes, *signed]
    expect: [{v: 3}, {v: -3}, {v: 5}]

  - name: a later distinct count and median follow retractions
    steps: [*overtake, *running, {type: Combine, config: {group_by: [], combine: {n: count(distinct v), m: median(v * 1.0)}}}, *changes]
    expect: [{n: 2, m: 4, retraction: false}, {n: 2, m: 4, retraction: true}, {n: 2, m: 6.5, retraction: false}]

  - name: an emptied group gives only its retraction
    steps: [*overtake, *running, {type: Combine, config: {group_by: v, combine: {keys: {value: k, fn: count}}}}, *changes, *signed]
    expect: [{v: 3}, {v: 5}, {v: -3}, {v: 8}]

  - name: an emptied accumulating group says that it is empty
    steps:
      - *overtake
      - *running
      - {type: Filter, config: {keep: v < 4}}
      - {type: Combine, windowing: {<<: *each, accumulation: accumulating}, config: {group_by: k, combine: {v: sum, n: count(*)}}}
    expect: [{k: a, v: 3, n: 1}, {k: a, n: 0}]

  - name: a later grouping keeps its windows open while they can be revised
    steps:
      - *revised
      - {<<: *sum, windowing: *lenient}
      - {<<: *sum, windowing: {type: fixed, size: 20s, trigger: {repeat: {count: 1}}, accumulation: retracting}}
      - *changes
      - *signed
    expect: [{v: 1}, {v: -1}, {v: 3}]
    says: [0 late]

  - name: a later grouping that fires once waits for the last revision
    steps: [*revised, {<<: *sum, windowing: *lenient}, {<<: *sum, windowing: {type: fixed, size: 20s}}]
    expect: [{k: a, v: 3}]

  - name: a pane whose latest time moves back is not late for the next grouping
    steps:
      - *rise
      - *stamped
      - *small
      - {<<: *sum, windowing: {<<: *each, type: fixed, size: 1m, timestamp_combiner: latest}}
      - {<<: *sum, windowing: {type: fixed, size: 10s}}
    expect: [{k: a, v: 1}]
    says: [0 late]

  - name: a single pane whose latest time moves back is not late for the next grouping
    steps:
      - *rise
      - *stamped
      - *small
      - {<<: *sum, windowing: {type: fixed, size: 1m, timestamp_combiner: latest}}
      - {<<: *sum, windowing: {type: fixed, size: 10s}}
    expect: [{k: a, v: 1}]
    says: [0 late]

  - {name: a sink that only appends refuses retractions, steps: [*three, *running], refuse: [retractions, "`ToChangelog`"]}

  - name: accumulating panes are not grouped again
    steps: [*three, {<<: *sum, windowing: {<<: *each, accumulation: accumulating}}, *sum]
    refuse: [count rows twice, "`accumulation: retracting`"]

  - name: retractions are not put in discarding panes
    steps: [*three, *running, {<<: *sum, windowing: {<<: *each, accumulation: discarding}}]
    refuse: ["`discarding`", "`accumulation: retracting`"]

  - name: retractions are not put in sessions
    steps: [*three, *running, {<<: *sum, windowing: {type: sessions, gap: 1m}}]
    refuse: [would split sessions, "`ToChangelog`"]

  - name: retractions are not put in count windows
    steps: [*three, *running, {<<: *sum, windowing: {type: count, size: 2}}]
    refuse: [would split windows of 2 rows]
