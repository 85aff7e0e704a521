# When each trigger fires. Values are powers of two and panes discard, so a sum says which rows its pane holds.
sum: &sum {type: Combine, config: {group_by: [], combine: {v: sum}}}
global: &global {type: global, accumulation: discarding}
minute: &minute {type: fixed, size: 1m, allowed_lateness: 1h, accumulation: discarding}
sessions: &sessions {type: sessions, gap: 10s, allowed_lateness: 1h, accumulation: discarding}
info: &info {type: ExtractWindowingInfo, config: {fields: [pane_info]}}
timing: &timing {type: MapToFields, config: {fields: {v: v, at: pane_info.timing}}}
# One row a step. The clock reads 0, 4, 10, 13, 19 and 20 as they come, and the minute ends after the third.
six: &six
  type: TestStream
  config:
    timestamp: t
    events:
      - rows: [{t: 1, v: 1}]
      - clock: 4
      - rows: [{t: 2, v: 2}]
      - clock: 10
      - rows: [{t: 3, v: 4}]
      - watermark: 60
      - clock: 13
      - rows: [{t: 4, v: 8}]
      - clock: 19
      - rows: [{t: 5, v: 16}]
      - clock: 20
      - rows: [{t: 6, v: 32}]

cases:
  - name: the watermark fires at the end and then for each late step
    steps: [*six, {<<: *sum, windowing: *minute}, *info, *timing]
    expect: [{v: 7, at: ON_TIME}, {v: 8, at: LATE}, {v: 16, at: LATE}, {v: 32, at: LATE}]

  - name: early and late triggers repeat, and the panes say where they stand
    steps: [*six, {<<: *sum, windowing: {<<: *minute, trigger: {watermark: {early: {count: 2}, late: {count: 2}}}}}, *info]
    expect:
      - {v: 3, pane_info: {timing: EARLY, index: 0, nonspeculative_index: -1, is_first: true, is_last: false}}
      - {v: 4, pane_info: {timing: ON_TIME, index: 1, nonspeculative_index: 0, is_first: false, is_last: false}}
      - {v: 24, pane_info: {timing: LATE, index: 2, nonspeculative_index: 1, is_first: false, is_last: false}}
      - {v: 32, pane_info: {timing: LATE, index: 3, nonspeculative_index: 2, is_first: false, is_last: true}}

  - name: a count fires once, and the rest comes out when the window closes
    steps: [*six, {<<: *sum, windowing: {<<: *global, trigger: {count: 2}}}]
    expect: [{v: 3}, {v: 60}]

  - name: a count is judged after all the rows of a step
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{rows: [{t: 1, v: 1}, {t: 1, v: 2}, {t: 1, v: 4}]}, {rows: [{t: 1, v: 8}]}]}}
      - {<<: *sum, windowing: {<<: *global, trigger: {repeat: {count: 2}}}}
    expect: [{v: 7}, {v: 8}]

  - name: a period fires at the first multiple strictly after the first row
    steps: [*six, {<<: *sum, windowing: {<<: *global, trigger: {repeat: {period: 10s}}}}]
    expect: [{v: 3}, {v: 28}, {v: 32}]

  - name: a delay counts from the first row of the pane
    steps: [*six, {<<: *sum, windowing: {<<: *global, trigger: {repeat: {delay: 7s}}}}]
    expect: [{v: 3}, {v: 12}, {v: 48}]

  - name: when fires on a row that matches
    steps: [*six, {<<: *sum, windowing: {<<: *global, trigger: {repeat: {when: "v IN (1, 8)"}}}}]
    expect: [{v: 1}, {v: 14}, {v: 48}]

  - name: until counts across the panes that it ends
    steps: [*six, {<<: *sum, windowing: {<<: *global, trigger: {repeat: {count: 2}, until: {count: 3}}}}]
    expect: [{v: 3}, {v: 4}, {v: 56}]

  - name: each part of a sequence counts the rows since the last pane
    steps: [*six, {<<: *sum, windowing: {<<: *global, trigger: {sequence: [{count: 1}, {count: 3}, {count: 1}]}}}]
    expect: [{v: 1}, {v: 14}, {v: 16}, {v: 32}]

  - name: any fires on the first of its parts
    steps: [*six, {<<: *sum, windowing: {<<: *global, trigger: {repeat: {any: [{count: 3}, {delay: 10s}]}}}}]
    expect: [{v: 3}, {v: 28}, {v: 32}]

  - name: all waits for the last of its parts
    steps: [*six, {<<: *sum, windowing: {<<: *global, trigger: {repeat: {all: [{count: 3}, {delay: 2s}]}}}}]
    expect: [{v: 7}, {v: 56}]

  - name: the watermark fires once inside any
    steps: [*six, {<<: *sum, windowing: {<<: *minute, trigger: {any: [watermark, {count: 9}]}}}]
    expect: [{v: 7}, {v: 56}]

  - name: the on-time pane comes even with no new rows
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{rows: [{t: 1, v: 5}]}, {watermark: 60}]}}
      - type: Combine
        windowing: {<<: *minute, trigger: {watermark: {early: {count: 1}}}}
        config: {group_by: [], combine: {v: sum, n: {value: v, fn: count}, most: {value: v, fn: max}, each: {value: v, fn: group}}}
    expect: [{v: 5, n: 1, most: 5, each: [5]}, {v: 0, n: 0, each: []}]

  - name: only a watermark at the top gives a pane with no new rows
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{rows: [{t: 1, v: 5}]}, {watermark: 60}]}}
      - {<<: *sum, windowing: {<<: *minute, trigger: {repeat: {watermark: {early: {count: 1}}}}}}
    expect: [{v: 5}]

  - name: a window first seen after its end uses the late trigger
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{watermark: 60}, {rows: [{t: 1, v: 1}]}, {rows: [{t: 2, v: 2}]}]}}
      - {<<: *sum, windowing: {<<: *minute, trigger: {watermark: {late: {count: 2}}}}}
      - *info
      - *timing
    expect: [{v: 3, at: LATE}]

  - name: pending counts add up when sessions merge
    steps:
      - type: TestStream
        config: {timestamp: t, events: [{rows: [{t: 0, v: 1}, {t: 15, v: 2}]}, {rows: [{t: 8, v: 4}]}, {rows: [{t: 9, v: 8}]}]}
      - {<<: *sum, windowing: {<<: *sessions, trigger: {repeat: {count: 3}}}}
    expect: [{v: 7}, {v: 8}]

  - name: the earliest timer stays when sessions merge
    steps:
      - type: TestStream
        config:
          timestamp: t
          events: [{rows: [{t: 15, v: 1}]}, {clock: 3}, {rows: [{t: 0, v: 2}]}, {rows: [{t: 8, v: 4}]}, {clock: 5}, {rows: [{t: 9, v: 8}]}]
      - {<<: *sum, windowing: {<<: *sessions, trigger: {repeat: {delay: 5s}}}}
    expect: [{v: 7}, {v: 8}]

  - name: a session that grows past the watermark waits for it again
    steps:
      - type: TestStream
        config: {timestamp: t, events: [{rows: [{t: 0, v: 1}]}, {watermark: 10}, {rows: [{t: 5, v: 2}]}, {rows: [{t: 6, v: 4}]}, {watermark: 16}]}
      - {<<: *sum, windowing: *sessions}
      - *info
      - *timing
    expect: [{v: 1, at: ON_TIME}, {v: 6, at: ON_TIME}]

  - name: a later grouping fires in each step that brings it a pane
    steps: [*six, {<<: *sum, windowing: {<<: *global, trigger: {repeat: {count: 3}}}}, *sum]
    expect: [{v: 7}, {v: 56}]

  - name: a batch gives one pane whatever the trigger
    steps:
      - {type: Create, config: {elements: [{v: 1}, {v: 2}, {v: 4}]}}
      - {<<: *sum, windowing: {<<: *global, trigger: {repeat: {count: 1}}}}
    expect: [{v: 7}]

  - {name: a stream in the global window needs a trigger, steps: [*six, *sum], refuse: [would never fire, "`trigger`"]}

  - name: a trigger that waits for the end of the global window is refused too
    steps: [*six, {<<: *sum, windowing: {<<: *global, trigger: {all: [{count: 1}, watermark]}}}]
    refuse: [would never fire]

  - name: an early trigger needs an accumulation
    steps: [*six, {<<: *sum, windowing: {type: global, trigger: {count: 1}}}]
    refuse: [accumulation]

  - name: when names a column of the input
    steps: [*six, {<<: *sum, windowing: {<<: *global, trigger: {when: value > 1}}}]
    refuse: [no column `value`, "`when`"]
