# Each transform's config, and what it gives.
stock: &stock
  type: Create
  config:
    elements:
      - {bin: a, item: nut, n: 4, ok: true}
      - {bin: a, item: pin, n: 1, ok: false}
      - {bin: a, item: cog, n: null, ok: true}
      - {bin: b, item: nut, n: 7, ok: true}
one: &one {type: Create, config: {elements: [{n: 7, first name: Io}]}}
lists: &lists {type: Create, config: {elements: [{id: 1, a: [x, y], b: [5]}, {id: 2, a: [], b: [6]}]}}
print: &print {type: WriteToJson, config: {path: "-"}}
items: &items {type: MapToFields, config: {fields: {item: item}}}

cases:
  - name: Create wraps values that are not maps
    steps: [{type: Create, config: {elements: [a, b], reshuffle: false}}]
    expect: [{element: a}, {element: b}]

  - name: Create keeps nested values, and fills missing keys with null
    steps: [{type: Create, config: {elements: [{at: {x: 1}, tags: [p]}, {extra: 2.5}]}}]
    stdout: ['{"at":{"x":1},"tags":["p"],"extra":null}', '{"at":null,"tags":null,"extra":2.5}']

  - {name: Create may be empty, steps: [{type: Create, config: {elements: []}}], expect: []}
  - {name: Create needs a list, steps: [{type: Create, config: {elements: 5}}], refuse: ["expected a list, found `5`"]}

  - name: MapToFields takes literals, names and expressions in both forms
    steps:
      - *one
      - type: MapToFields
        config: {fields: {i: -3, f: 0.25, b: true, s: '"text"', name: first name, half: {expression: n / 2}, upper: N}}
    stdout: ['{"i":-3,"f":0.25,"b":true,"s":"text","name":"Io","half":3.5,"upper":7}']

  - name: MapToFields in SQL divides integers as integers
    steps:
      - *one
      - {type: MapToFields, config: {language: sql, fields: {n: n / 2, name: "upper(`first name`)"}}}
      - {type: MapToFields, config: {language: calcite, append: true, fields: {m: n / 2}}}
    expect: [{n: 3, name: IO, m: 1}]

  - name: MapToFields redefines a field that it drops, and sees only its input
    steps: [*one, {type: MapToFields, config: {append: true, drop: n, fields: {n: n + 1, old: n}}}]
    stdout: ['{"first name":"Io","n":8,"old":7}']

  - name: MapToFields does not append a name that is taken
    steps: [*one, {type: MapToFields, config: {append: true, fields: {n: n + 1}}}]
    refuse: ["`n`", drop]

  - name: MapToFields drops only when it appends
    steps: [*one, {type: MapToFields, config: {drop: [n], fields: {m: n}}}]
    refuse: [append]

  - name: a field needs an expression
    steps: [*one, {type: MapToFields, config: {fields: {m: null}}}]
    refuse: [expected an expression]

  - name: an overflow fails the job
    steps: [*one, {type: MapToFields, config: {fields: {m: n * 9223372036854775807}}}]
    refuse: [MapToFields, verflow]
    status: 1

  - name: a column's name works in any language
    steps:
      - *stock
      - {type: Filter, config: {language: python, keep: ok}}
      - {type: MapToFields, config: {language: javascript, fields: {what: item, version: 2}}}
    expect: [{what: nut, version: 2}, {what: cog, version: 2}, {what: nut, version: 2}]

  - name: a misspelt language gets the nearest one
    steps: [*one, {type: Filter, config: {language: sqll, keep: n > 1}}]
    refuse: ["did you mean `sql`?"]

  - name: Filter keeps a null under != and drops it under <>
    pipeline:
      transforms:
        - *stock
        - {type: Filter, name: Generic, input: Create, config: {keep: bin == "a" AND n != 4}}
        - {type: Filter, name: Standard, input: Create, config: {keep: bin = 'a' AND n <> 4}}
        - {<<: *items, input: [Generic, Standard]}
        - {<<: *print, input: MapToFields}
    expect: [{item: pin}, {item: cog}, {item: pin}]

  - {name: Filter takes a boolean, steps: [*one, {type: Filter, config: {keep: false}}], expect: []}

  - name: Explode gives no row for an empty list
    steps: [*lists, {type: Explode, config: {fields: a}}]
    expect: [{id: 1, a: x, b: [5]}, {id: 1, a: y, b: [5]}]

  - name: Explode gives the characters of text
    source: as Python iterates a string
    steps: [{type: Create, config: {elements: [{w: żab}, {w: ""}, {w: a}]}}, {type: Explode, config: {fields: w}}]
    expect: [{w: ż}, {w: a}, {w: b}, {w: a}]

  - name: a log at the end of a chain shows the rows of the sink before it
    pipeline:
      type: chain
      transforms: [{type: Create, config: {elements: [{n: 7}]}}, {type: WriteToJson, config: {path: "-"}}, {type: LogForTesting}]
    expect: [{n: 7}]
    says: ['{"n": 7}']

  - name: Explode crosses lists
    steps: [*lists, {type: Explode, config: {fields: [a, b], cross_product: true}}]
    expect: [{id: 1, a: x, b: 5}, {id: 1, a: y, b: 5}]

  - name: Explode zips lists, padding with null
    steps: [*lists, {type: Explode, config: {fields: [a, b], cross_product: false}}]
    expect: [{id: 1, a: x, b: 5}, {id: 1, a: y, b: null}, {id: 2, a: null, b: 6}]

  - name: Explode of several lists must say how
    steps: [*lists, {type: Explode, config: {fields: [a, b]}}]
    refuse: [cross_product]

  - name: Flatten joins columns by name, and keeps values whose types clash
    pipeline:
      transforms:
        - {type: Create, name: A, config: {elements: [{k: 1, a: true}]}}
        - {type: Create, name: B, config: {elements: [{b: 2, k: one}]}}
        - {type: Flatten, input: {first: A, second: B}}
        - {<<: *print, input: Flatten}
    expect: [{k: 1, a: true}, {k: one, b: 2}]

  - name: Partition sends the rest to its unknown output
    pipeline:
      transforms:
        - *stock
        - {type: Partition, input: Create, config: {by: item, outputs: [nut, pin], unknown_output: rest}}
        - {<<: *items, input: [Partition.pin, Partition.rest]}
        - {<<: *print, input: MapToFields}
    expect: [{item: pin}, {item: cog}]

  - name: Partition fails on a row that has no output
    pipeline:
      transforms: [*stock, {type: Partition, input: Create, config: {by: item, outputs: [nut, pin]}}, {<<: *print, input: Partition.nut}]
    refuse: [cog, unknown_output]
    status: 1

  - name: Combine takes each of Beam's spellings
    steps:
      - *stock
      - type: Combine
        config:
          group_by: bin
          combine: {n: sum, ok: {fn: all}, low: {value: n, fn: {type: min}}, mean: {value: {expression: n}, fn: mean}, rows: {value: n, fn: count}}
    expect: [{bin: a, n: 5, ok: false, low: 1, mean: 2.5, rows: 3}, {bin: b, n: 7, ok: true, low: 7, mean: 7, rows: 1}]

  - name: Combine in SQL takes whole aggregates, and its count skips nulls
    steps:
      - *stock
      - type: Combine
        config:
          language: sql
          group_by: []
          combine:
            rows: count(*)
            known: {value: n, fn: count}
            kinds: {fn: count(distinct item)}
            good: sum(n) filter (where ok)
            twice: {value: n * 2, fn: max}
            n: sum
    expect: [{rows: 4, known: 3, kinds: 3, good: 11, twice: 14, n: 12}]

  - name: Combine takes any SQL aggregate as its function
    steps: [*stock, {type: Combine, config: {group_by: [], combine: {n: median, rows: count(*)}}}]
    expect: [{n: 4, rows: 4}]

  - name: Combine computes a generic value
    steps: [*stock, {type: Combine, config: {language: generic, group_by: [bin, ok], combine: {half: {value: n / 2, fn: sum}}}}]
    expect: [{bin: a, ok: true, half: 2}, {bin: a, ok: false, half: 0.5}, {bin: b, ok: true, half: 3.5}]

  - name: Combine of no rows gives no row
    steps: [*one, {type: Filter, config: {keep: n < 0}}, {type: Combine, config: {group_by: [], combine: {n: count}}}]
    expect: []

  - name: a misspelt aggregate gets the nearest one
    steps: [*stock, {type: Combine, config: {group_by: bin, combine: {n: summ}}}]
    refuse: [summ, "did you mean `sum`?"]

  - name: Top keeps the greatest of each key by default
    steps: [*stock, {type: Top, config: {n: 1, order_by: n, group_by: bin}}]
    expect: [{bin: a, item: nut, n: 4, ok: true}, {bin: b, item: nut, n: 7, ok: true}]

  - name: Top takes a direction for each field
    steps: [*stock, {type: Top, config: {n: 2, order_by: [bin, item], descending: [false, true]}}, *items]
    expect: [{item: pin}, {item: nut}]

  - name: Top needs as many directions as fields
    steps: [*stock, {type: Top, config: {n: 2, order_by: [bin, item], descending: [false]}}]
    refuse: [for each field of `order_by`]

  - {name: Top keeps at least one row, steps: [*stock, {type: Top, config: {n: 0, order_by: n}}], refuse: [above zero]}

  - name: Deduplicate keeps the first row of each key
    steps: [*stock, {type: Deduplicate, config: {by: bin}}]
    expect: [{bin: a, item: nut, n: 4, ok: true}, {bin: b, item: nut, n: 7, ok: true}]

  - name: Deduplicate compares whole rows by default
    steps: [*stock, *items, {type: Deduplicate}]
    expect: [{item: nut}, {item: pin}, {item: cog}]

  - name: ToChangelog marks ordinary rows as no retractions
    steps: [*one, {type: ToChangelog}]
    expect: [{n: 7, first name: Io, retraction: false}]

  - name: LogForTesting prints each row and passes it on
    steps: [*one, {type: LogForTesting, config: {level: ERROR, prefix: "seen: "}}]
    says: ['seen: {"n": 7, "first name": "Io"}']
    expect: [{n: 7, first name: Io}]

  - name: AssertEqual passes on the same rows in any order
    pipeline:
      type: chain
      transforms: [*stock, *items, {type: AssertEqual, config: {elements: [{item: cog}, {item: nut}, {item: nut}, {item: pin}]}}]
    stdout: []

  - name: AssertEqual counts repeated rows
    pipeline:
      type: chain
      transforms: [*stock, *items, {type: AssertEqual, config: {elements: [{item: cog}, {item: nut}, {item: pin}]}}]
    refuse: [AssertEqual, nut]
    status: 1

  - name: now() has one value in a bounded job, whichever step calls it
    steps:
      - {type: Create, config: {elements: [1, 2, 3]}}
      - {type: MapToFields, config: {fields: {first: now()}}}
      - {type: Reshuffle}
      - {type: MapToFields, config: {fields: {same: "first = now() AND year(first) > 2024"}}}
    expect: [{same: true}, {same: true}, {same: true}]
