# The config keys of the readers and writers.
rows: &rows {type: Create, config: {elements: [{k: a, n: 1}, {k: "=b", n: null}]}}

cases:
  - name: text is read from standard input and written to standard output
    stdin: "one\r\ntwo"
    pipeline: {type: chain, source: {type: ReadFromText, config: {path: "-"}}, sink: {type: WriteToText, config: {path: "-"}}}
    stdout: [one, two]

  - name: CSV takes pandas' sep, header and names
    files: {in.tsv: "a\t1\n"}
    steps: [{type: ReadFromCsv, config: {path: in.tsv, sep: '\t', header: null, names: [k, n]}}]
    expect: [{k: a, n: 1}]

  - name: names replace a header that is stated
    files: {in.csv: "x,y\na,1\n"}
    steps: [{type: ReadFromCsv, config: {path: in.csv, header: 0, names: [k, n]}}]
    expect: [{k: a, n: 1}]

  - name: CSV takes types, comments and a column for the file's name
    files: {in.csv: "# prices\nid|n\n7|1\n"}
    steps: [{type: ReadFromCsv, config: {path: in.csv, delimiter: "|", comment: "#", dtype: {id: str, n: float64}, filename_column: file}}]
    stdout: ['{"id":"7","n":1.0,"file":"in.csv"}']

  - name: one type may stand for every column
    stdin: "id,price\n7,1.50\n"
    steps: [{type: ReadFromCsv, config: {path: "-", dtype: str}}]
    expect: [{id: "7", price: "1.50"}]

  - name: an empty input has whatever columns the pipeline asks for
    files: {in.json: ""}
    steps: [{type: ReadFromJson, config: {path: in.json}}, {type: Combine, config: {group_by: k, combine: {n: sum}}}]
    expect: []

  - name: a schema picks the columns and their types
    files: {in.json: '{"id": 1, "n": 2, "other": 3}'}
    steps:
      - type: ReadFromJson
        config: {path: in.json, orient: records, lines: true, schema: {type: object, properties: {id: {type: integer}, n: {type: number}}}}
    stdout: ['{"id":1,"n":2.0}']

  - name: an encoding says how to read the bytes
    files: {in.txt: é}
    steps: [{type: ReadFromText, config: {path: in.txt, encoding: latin1}}]
    expect: [{line: Ã©}]

  - name: event time comes from a field in a stated format, with or without streaming
    args: [--streaming]
    files: {in.csv: "day,n\n03/04/2026,1\n"}
    steps:
      - {type: ReadFromCsv, config: {path: in.csv, event_time: {field: day, format: "%d/%m/%Y", max_delay: 1d, idle_after: 1m}}}
      - {type: ExtractWindowingInfo, config: {fields: [timestamp]}}
    expect: [{day: 03/04/2026, n: 1, timestamp: "2026-04-03T00:00:00Z"}]

  - name: a missing input is a wrong pipeline
    steps: [{type: ReadFromCsv, config: {path: "absent/*.csv"}}]
    refuse: [absent/*.csv]

  - name: a bad record is a failed job, even in the sample
    files: {in.csv: "k,n\na,1\nb,2,3\nc,4\n"}
    steps: [{type: ReadFromCsv, config: {path: in.csv}}]
    refuse: ["in.csv, line 3"]
    status: 1

  - name: an unknown event-time field gets the nearest one
    files: {in.csv: "time\n1\n"}
    steps: [{type: ReadFromCsv, config: {path: in.csv, event_time: {field: tiem}}}]
    refuse: ["did you mean `time`?"]

  - {name: other pandas keys are refused, steps: [{type: ReadFromCsv, config: {path: in.csv, thousands: ","}}], refuse: ["`thousands`"]}
  - {name: a delimiter is one character, steps: [{type: ReadFromCsv, config: {path: in.csv, sep: "::"}}], refuse: [one character]}
  - {name: other JSON layouts are refused, steps: [{type: ReadFromJson, config: {path: in.json, orient: split}}], refuse: ["orient: records"]}
  - {name: secrets are refused by name, steps: [{type: ReadFromText, config: {path: "${env:HOME}/a"}}], refuse: ["${env:", not supported]}
  - {name: an unknown kind of URL is refused by name, steps: [{type: ReadFromText, config: {path: "ftp://bucket/a"}}], refuse: ["ftp://"]}

  - name: CSV is written with a header, under Beam's shard name
    pipeline: {type: chain, transforms: [*rows, {type: WriteToCsv, config: {path: out/rows.csv, num_shards: 1, index: false}}]}
    outputs: {out/rows.csv-00000-of-00001: ["k,n", "a,1", "=b,"]}
    says: ["2 rows read, 2 written, 0 rejected, 0 late"]

  - name: CSV may be one file with no header, for a spreadsheet
    pipeline:
      type: chain
      transforms:
        - *rows
        - {type: WriteToCsv, config: {path: rows, shard_name_template: "", file_name_suffix: .csv, sep: ";", header: false, spreadsheet: true}}
    outputs: {rows.csv: [a;1, "'=b;"]}

  - name: text needs exactly one field
    pipeline: {type: chain, transforms: [*rows, {type: WriteToText, config: {path: out}}]}
    refuse: [WriteToText, one]

  - name: an unknown codec is refused
    pipeline: {type: chain, transforms: [*rows, {type: WriteToParquet, config: {path: out, codec: snapy}}]}
    refuse: [snapy, "did you mean `snappy`?"]

  - name: a job may not replace its own input
    files: {rows-00000-of-00001: "a\n"}
    pipeline: {type: chain, transforms: [{type: ReadFromText, config: {path: rows*}}, {type: WriteToText, config: {path: rows}}]}
    refuse: [would replace the input]
    outputs: {rows*: [a]}
