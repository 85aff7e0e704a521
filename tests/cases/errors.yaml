# Error outputs, thresholds and schemas.
pairs: &pairs {type: Create, config: {elements: [{a: 6, b: 3}, {a: 1, b: 0}, {a: 8, b: 2}, {a: 9, b: 9}]}}
handled: &handled {output: bad}
print: &print {type: WriteToJson, config: {path: "-"}}
keep: &keep {type: WriteToJson, name: Keep, input: Step.bad, config: {path: bad}}
strip: &strip {type: StripErrorMetadata, input: Step.bad}
keep_stripped: &keep_stripped {<<: *keep, input: StripErrorMetadata}
divide: &divide {type: MapToFields, name: Step, config: {fields: {q: a / b}, error_handling: *handled}}
lines: &lines {in.json: "{\"n\": 1}\n{oops\n{\"n\": 2}\n{\"n\": 3}\n"}
stream: &stream
  type: TestStream
  config: {timestamp: t, events: [{rows: [{t: 1, b: 0}]}, {rows: [{t: 2, b: 1}, {t: 3, b: 2}, {t: 70, b: 4}]}]}
ratings: &ratings
  type: Create
  config: {elements: [{id: 1, stars: 5, tag: ok}, {id: 2, stars: 0, tag: ok}, {id: 3, tag: ok}, {id: 4, stars: 2, tag: "9"}]}

cases:
  - name: a failing row goes to the error output with its message, and the others go on
    pipeline:
      type: chain
      transforms: [*pairs, *divide, *print]
      extra_transforms:
        - {type: MapToFields, name: Why, input: Step.bad, config: {fields: {element: element, zero: "lower(msg) LIKE '%zero%'", where: "stack LIKE '%a / b%'"}}}
        - {<<: *keep, input: Why}
    expect: [{q: 2}, {q: 4}, {q: 1}]
    outputs: {bad*: ['{"element":{"a":1,"b":0},"zero":true,"where":true}']}
    says: [1 rejected]

  - name: a row fails even if nothing reads the field that fails
    pipeline:
      transforms:
        - *pairs
        - {<<: *divide, input: Create, config: {fields: {a: a, q: a / b}, error_handling: *handled}}
        - {type: MapToFields, name: Narrow, input: Step.good, config: {fields: {a: a}}}
        - {<<: *print, input: Narrow}
        - *keep
    expect: [{a: 6}, {a: 8}, {a: 9}]

  - name: a row that fails in two fields is one error row
    pipeline:
      type: chain
      transforms: [*pairs, {<<: *divide, config: {fields: {q: a / b, r: a % b}, error_handling: *handled}}]
      extra_transforms: [*strip, *keep_stripped]
    outputs: {bad*: ['{"a":1,"b":0}']}

  - name: Filter sets aside the rows that it can't judge
    pipeline:
      type: chain
      transforms: [*pairs, {type: Filter, name: Step, config: {keep: a / b > 1, error_handling: *handled}}, *print]
      extra_transforms: [*strip, *keep_stripped]
    expect: [{a: 6, b: 3}, {a: 8, b: 2}]
    outputs: {bad*: ['{"a":1,"b":0}']}

  - name: Explode sets aside a null and a value that is no list
    pipeline:
      type: chain
      transforms:
        - {type: Create, config: {elements: [{x: [1], y: [2]}, {y: [3]}, {x: 7, y: [4]}, {x: [5, 6], y: [8]}]}}
        - {type: Explode, name: Step, config: {fields: [x, y], cross_product: false, error_handling: *handled}}
        - *print
      extra_transforms: [*strip, *keep_stripped]
    expect: [{x: 1, y: 2}, {x: 5, y: 8}, {x: 6}]
    outputs: {bad*: ['{"x":null,"y":[3]}', '{"x":7,"y":[4]}']}

  - name: Partition sets aside an unlisted name, and a failure is not an unknown name
    pipeline:
      transforms:
        - *pairs
        - {type: Partition, name: Step, input: Create, config: {by: "CAST(a / b > 3 AS VARCHAR)", outputs: ["true"], error_handling: *handled}}
        - {type: Partition, name: Lenient, input: Create, config: {by: "CAST(a / b > 1 AS VARCHAR)", outputs: ["true"], unknown_output: rest, error_handling: *handled}}
        - {<<: *print, input: [Step.true, Lenient.rest]}
        - {<<: *strip, input: [Step.bad, Lenient.bad]}
        - *keep_stripped
    expect: [{a: 8, b: 2}, {a: 9, b: 9}]
    outputs: {bad*: ['{"a":6,"b":3}', '{"a":1,"b":0}', '{"a":1,"b":0}', '{"a":9,"b":9}']}

  - name: on a stream a row with no time is set aside with the time that it had
    pipeline:
      type: chain
      transforms:
        - {type: TestStream, config: {timestamp: t, events: [{rows: [{t: 1, at: "1970-01-01T00:01:00Z"}, {t: 2, at: soon}, {t: 3}]}]}}
        - {type: AssignTimestamps, name: Step, config: {timestamp: at, error_handling: *handled}}
        - {type: ExtractWindowingInfo, name: Good, config: {fields: [timestamp]}}
      extra_transforms:
        - *strip
        - {type: ExtractWindowingInfo, name: Bad, input: StripErrorMetadata, config: {fields: [timestamp]}}
        - {<<: *print, input: [Good, Bad]}
    expect:
      - {t: 1, at: "1970-01-01T00:01:00Z", timestamp: "1970-01-01T00:01:00Z"}
      - {t: 2, at: soon, timestamp: "1970-01-01T00:00:02Z"}
      - {t: 3, timestamp: "1970-01-01T00:00:03Z"}

  - name: a step with windowing keeps its error output, in those windows
    pipeline:
      transforms:
        - *stream
        - {type: Filter, name: Step, input: TestStream, windowing: {type: fixed, size: 1m}, config: {keep: 1 / (b % 2) > 0, error_handling: *handled}}
        - {type: Combine, input: Step.bad, config: {group_by: [], combine: {msg: count}}}
        - {<<: *print, input: Combine}
    expect: [{msg: 2}, {msg: 1}]

  - name: a retraction follows its row to the error output, and takes it out of the threshold
    pipeline:
      type: chain
      transforms:
        - *stream
        - type: Combine
          windowing: {type: global, trigger: {repeat: {count: 1}}, accumulation: retracting}
          config: {group_by: [], combine: {b: sum}}
        - {<<: *divide, config: {fields: {q: 14 / b}, error_handling: {output: bad, threshold: 0.25}}}
      extra_transforms: [*strip, {type: ToChangelog, input: [Step, StripErrorMetadata]}, {<<: *print, input: ToChangelog}]
    expect: [{b: 0, retraction: false}, {b: 0, retraction: true}, {q: 2, retraction: false}]

  - name: LogForTesting has an error output, which stays empty
    pipeline:
      type: chain
      transforms: [{type: Create, config: {elements: [1]}}, {type: LogForTesting, name: Step, config: {error_handling: *handled}}, *print]
      extra_transforms: [*keep]
    expect: [{element: 1}]

  - name: a stream saves a failing row whole and goes on, if it has no error output
    steps: [*stream, {type: MapToFields, config: {fields: {q: 4 / b}}}]
    expect: [{q: 4}, {q: 2}, {q: 1}]
    says: [1 rejected row of MapToFields saved in]

  - name: a job that ends fails on such a row
    steps: [*pairs, {type: MapToFields, config: {fields: {q: a / b}}}]
    refuse: ["`a / b` failed"]
    status: 1

  - name: a share equal to the threshold passes, counted on the rows that went in
    pipeline:
      type: chain
      transforms: [*pairs, {type: Filter, name: Step, config: {keep: a / b > 3, error_handling: {output: bad, threshold: 0.25}}}, *print]
      extra_transforms: [*keep]
    expect: [{a: 8, b: 2}]

  - name: a share over the threshold fails the job, and nothing appears
    pipeline:
      type: chain
      transforms: [*pairs, {<<: *divide, config: {fields: {q: a / b}, error_handling: {output: bad, threshold: 0.2}}}, *print]
      extra_transforms: [*keep]
    refuse: [1 of 4 rows failed, "`threshold` of 0.2"]
    status: 1
    stdout: []
    outputs: {bad*: []}

  - name: a reader's threshold counts its bad records among its rows
    files: *lines
    pipeline:
      type: chain
      transforms: [{type: ReadFromJson, name: Step, config: {path: in.json, error_handling: {output: bad, threshold: 0.25}}}, *print]
      extra_transforms: [*strip, *keep_stripped]
    expect: [{n: 1}, {n: 2}, {n: 3}]
    outputs: {bad*: ['{"element":"{oops"}']}

  - name: a reader over its threshold fails
    files: *lines
    pipeline:
      type: chain
      transforms: [{type: ReadFromJson, name: Step, config: {path: in.json, error_handling: {output: bad, threshold: 0.24}}}, *print]
      extra_transforms: [*keep]
    refuse: [1 of 4 rows failed]
    status: 1

  - name: one early failure is not all of a stream
    pipeline:
      type: chain
      transforms: [*stream, {<<: *divide, config: {fields: {q: 4 / b}, error_handling: {output: bad, threshold: 0.25}}}, *print]
      extra_transforms: [*keep]
    expect: [{q: 4}, {q: 2}, {q: 1}]

  - name: a stream fails in the step that takes it over its threshold
    pipeline:
      type: chain
      transforms: [*stream, {<<: *divide, config: {fields: {q: 4 / b}, error_handling: {output: bad, threshold: 0}}}]
      extra_transforms: [*keep]
    refuse: [1 of 1 rows failed]
    status: 1

  - name: an error output that only a threshold counts is unread
    steps: [*pairs, {<<: *divide, config: {fields: {q: a / b}, error_handling: {output: bad, threshold: 0.5}}}]
    refuse: ["nothing reads the error output `Step.bad`"]

  - name: a threshold is a share
    steps: [*pairs, {<<: *divide, config: {fields: {}, error_handling: {output: bad, threshold: 5}}}]
    refuse: [from 0 to 1]

  - name: an error output may not take another output's name
    steps: [*pairs, {type: Partition, config: {by: "'bad'", outputs: [bad], error_handling: *handled}}]
    refuse: [the name of another output]

  - {name: only error rows can be stripped, steps: [*pairs, {type: StripErrorMetadata}], refuse: [not an error output]}

  - name: a schema checks ranges, patterns and required fields, with null as absent
    pipeline:
      type: chain
      transforms:
        - *ratings
        - type: ValidateWithSchema
          name: Step
          config:
            schema: {type: object, required: [stars], properties: {stars: {type: number, minimum: 1}, tag: {type: string, pattern: "^[a-z]"}}}
            error_handling: *handled
        - *print
      extra_transforms:
        - {type: MapToFields, input: Step.bad, config: {fields: {why: "element.id || ' ' || split_part(msg, 'schema: ', 2)"}}}
        - {type: WriteToText, input: MapToFields, config: {path: bad}}
    expect: [{id: 1, stars: 5, tag: ok}]
    outputs:
      bad*:
        - "2 `stars`: 0 is less than the minimum of 1"
        - '3 "stars" is a required property'
        - '4 `tag`: "9" does not match "^[a-z]"'

  - name: an invalid row fails a job with no error output
    steps: [*ratings, {type: ValidateWithSchema, config: {schema: {properties: {stars: {minimum: 1}}}}}]
    refuse: ["`stars`: 0 is less than"]
    status: 1

  - name: a type that no row could have is refused
    steps: [*ratings, {type: ValidateWithSchema, config: {schema: {properties: {tag: {type: integer}}}}}]
    refuse: ["`tag` is string"]

  - name: a required column that the input lacks is refused
    steps: [*ratings, {type: ValidateWithSchema, config: {schema: {required: [star]}}}]
    refuse: ["requires `star`", "`stars`?"]

  - name: a schema can't refer to a file
    files: {other.json: "{}"}
    steps: [*ratings, {type: ValidateWithSchema, config: {schema: {$ref: other.json}}}]
    refuse: [the JSON schema is not valid]

  - name: an output schema gives a column of mixed types its type, and its failures join the step's
    pipeline:
      type: chain
      transforms:
        - {type: Create, config: {elements: [{v: 3, b: 1}, {v: three, b: 1}, {v: 4, b: 0}]}}
        - type: Filter
          name: Step
          config: {keep: 1 / b > 0, error_handling: *handled, output_schema: {type: object, properties: {v: {type: integer}}}}
        - {type: MapToFields, config: {language: sql, fields: {half: v / 2}}}
        - *print
      extra_transforms: [*strip, *keep_stripped]
    expect: [{half: 1}]
    outputs: {bad*: ['{"v":"three","b":1}', '{"v":4,"b":0}']}
    says: [2 rejected]

  - name: an output schema gives an empty input its columns
    steps:
      - {type: Create, config: {elements: [], output_schema: {type: object, required: [a], properties: {a: {type: integer}}}}}
      - {type: Filter, config: {keep: a > 1}}
    expect: []

  - name: a misspelt type in a schema gets a hint
    steps: [*ratings, {type: ValidateWithSchema, config: {schema: {properties: {id: {type: intger}}}}}]
    refuse: ["`integer`?"]

  - name: a script's error row has its exception
    pipeline:
      type: chain
      transforms: [*pairs, {<<: *divide, config: {language: python, fields: {q: a // b}, error_handling: *handled}}]
      extra_transforms:
        - {type: MapToFields, name: Why, input: Step.bad, config: {fields: {a: element.a, why: "split_part(msg, '(', 1)"}}}
        - {<<: *print, input: Why}
    expect: [{a: 1, why: ZeroDivisionError}]

  - name: an output schema beside the config counts too
    steps: [{<<: *ratings, output_schema: {required: [stars]}}]
    refuse: ['"stars" is a required property']
    status: 1

  - name: an output schema needs one main output
    steps: [*pairs, {type: Partition, config: {by: "'x'", outputs: [x, y], output_schema: {type: object}}}]
    refuse: [no one main output]

  - name: Reshuffle changes no row and no time
    steps: [*stream, {type: Reshuffle}, {type: Combine, windowing: {type: fixed, size: 1m}, config: {group_by: [], combine: {b: sum}}}]
    expect: [{b: 3}, {b: 4}]
