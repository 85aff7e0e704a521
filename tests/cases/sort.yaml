cases:
  - name: Sort gives one order, with nulls last and ties as they came
    steps:
      - {type: Create, config: {elements: [{a: 1, b: p}, {b: q}, {a: 3, b: r}, {a: 1, b: a}, {a: 10, b: s}]}}
      - {type: Sort, config: {order_by: a, descending: true}}
      - {type: MapToFields, config: {fields: {b: b}}}
      - {type: Pipe, config: {command: [paste, -s, -d, " ", "-"]}}
    expect: [{line: s r p a q}]

  - name: Sort refuses a stream
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{rows: [{t: 1}]}]}}
      - {type: Sort, config: {order_by: t}}
    refuse: ["a stream can't be sorted", Top]

  - name: Nexmark has one person and three auctions in each fifty events, a second apart at that rate
    args: [--streaming]
    pipeline:
      transforms:
        - {type: ReadFromNexmark, config: {events: 20000, rate: 10000}}
        - {type: MapToFields, name: People, input: ReadFromNexmark.person, config: {fields: {kind: "'person'", id: id}}}
        - {type: MapToFields, name: Lots, input: ReadFromNexmark.auction, config: {fields: {kind: "'auction'", id: id}}}
        - type: Combine
          input: [People, Lots]
          windowing: {type: fixed, size: 1s}
          config: {group_by: kind, combine: {id: max}}
        - {type: WriteToJson, input: Combine, config: {path: "-"}}
    expect: [{kind: person, id: 1199}, {kind: person, id: 1399}, {kind: auction, id: 1599}, {kind: auction, id: 2199}]

  - name: a sample shows what a sink would get of the first rows, and writes nothing
    args: [--sample, "3"]
    files: {in.csv: "n\n1\n2\n3\n4\n5\n"}
    pipeline:
      type: chain
      transforms:
        - {type: ReadFromCsv, config: {path: in.csv}}
        - {type: Filter, config: {keep: n > 1}}
        - {type: WriteToCsv, name: Out, config: {path: out}}
    expect: [{n: 2}, {n: 3}]
    says: [Out would get 2 rows]
    outputs: {"out*": []}

  - name: a sample of an endless source ends
    args: [--sample, "2"]
    pipeline:
      transforms:
        - {type: ReadFromNexmark}
        - {type: MapToFields, input: ReadFromNexmark.person, config: {fields: {id: id}}}
        - {type: WriteToCsv, input: MapToFields, config: {path: out}}
    expect: [{id: 1000}, {id: 1001}]
    outputs: {".penstock/*": []}
