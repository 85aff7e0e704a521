logs: &logs {logs/a.txt: "one\n", logs/b.txt: "three\n", logs/_SUCCESS: ""}
sizes: &sizes {type: MapToFields, config: {fields: {path: path, size: size_in_bytes, dated: last_updated_in_seconds > 0}}}
totals: &totals {type: Combine, config: {group_by: k, combine: {sum: {value: v, fn: sum}, mean: {value: v, fn: mean}}}}
cases:
  - name: MatchAll gives a row for each file of each pattern
    files: *logs
    steps: [{type: Create, config: {elements: ["logs/*.txt", none]}}, {type: MatchAll}, *sizes]
    expect: [{path: logs/a.txt, size: 4, dated: true}, {path: logs/b.txt, size: 6, dated: true}]
  - name: MatchAll can refuse a name that matches nothing and allow a wildcard that does
    steps:
      - {type: Create, config: {elements: [{p: "none*", n: 1}, {p: absent, n: 2}]}}
      - {type: MatchAll, config: {file_pattern: p, empty_match_treatment: ALLOW_IF_WILDCARD}}
    refuse: [no file matches absent]
    status: 1
  - name: MatchAll asks which of several columns holds the pattern
    steps: [{type: Create, config: {elements: [{p: a, q: b}]}}, {type: MatchAll}]
    refuse: [file_pattern]
  - name: a column of nothing but NA sums to null
    files: {a.csv: "k,v\na,NA\na,\n"}
    steps: [{type: ReadFromCsv, config: {path: a.csv}}, *totals]
    expect: [{k: a, sum: null, mean: null}]
  - name: a column of nothing but blanks sums to null
    files: {a.csv: "k,v\na,\na,\n"}
    steps: [{type: ReadFromCsv, config: {path: a.csv}}, *totals]
    expect: [{k: a, sum: null, mean: null}]
  - name: a column of nothing but NA is text where text is asked for
    files: {a.csv: "k,country\na,NA\n"}
    steps: [{type: ReadFromCsv, config: {path: a.csv}}, {type: Filter, config: {keep: "country == 'NA'"}}]
    expect: [{k: a, country: NA}]
  - name: a file that is not Avro is named
    files: {a.avro: "k,v\n"}
    steps: [{type: ReadFromAvro, config: {path: a.avro}}]
    refuse: ["a.avro: it can't be read as Avro"]
    status: 1
