guests: &guests {type: Create, config: {elements: [{name: "ana, \"a\"\nb", nights: 3}, {name: bo, nights: 1}, {name: cy}]}}
cases:
  - name: a Hadoop streaming mapper and reducer run unchanged
    files:
      in.txt: "b a b\nc b\na\n"
      map.py: |
        import sys
        for line in sys.stdin:
            for place, word in enumerate(line.split()):
                print(f"{word}\t{place + 1}")
      reduce.py: |
        import itertools, sys
        for word, pairs in itertools.groupby((line.split("\t") for line in sys.stdin), lambda pair: pair[0]):
            print(f"{word}\t{sum(int(pair[1]) for pair in pairs)}")
    steps:
      - {type: ReadFromText, config: {path: in.txt}}
      - {type: Pipe, config: {command: [python3, map.py]}}
      - {type: Pipe, config: {command: [python3, reduce.py], sort_by: line}}
    expect: [{line: "a\t3"}, {line: "b\t6"}, {line: "c\t1"}]

  - name: CSV goes through a program and keeps its types
    steps: [*guests, {type: Pipe, config: {command: [cat], format: csv}}]
    expect: &same [{name: "ana, \"a\"\nb", nights: 3}, {name: bo, nights: 1}, {name: cy}]

  - name: JSON goes through a program and keeps its types
    steps: [*guests, {type: Pipe, config: {command: [cat], format: json}}]
    expect: *same

  - name: the header that a program writes names its columns
    steps:
      - {type: Create, config: {elements: [{a: 1, b: 2}]}}
      - {type: Pipe, config: {command: [awk, "-F,", '{print $2 "," (NR == 1 ? "c" : "x" $1)}'], format: csv}}
      - {type: MapToFields, config: {fields: {b: b + 1, c: c}}}
    expect: [{b: 3, c: x1}]

  - name: a schema gives the columns of a program
    steps:
      - {type: Create, config: {elements: [{a: 1}]}}
      - type: Pipe
        config: {command: [sed, s/a/b/], format: json, schema: {type: object, properties: {b: {type: number}}}}
    expect: [{b: 1}]

  - name: a column that a program adds to a stream is not dropped
    steps:
      - {type: TestStream, config: {timestamp: a, events: [{rows: [{a: 1}]}]}}
      - {type: Pipe, config: {command: [sed, s/a/b/], format: json}}
    refuse: ["`b`", "`schema`"]
    status: 1

  - name: a program that writes far more than a pipe holds, or stops reading, blocks nothing
    pipeline:
      transforms:
        - {type: ReadFromNexmark, config: {events: 10000}}
        - {type: Pipe, name: Twice, input: ReadFromNexmark.bid, config: {command: [sed, p]}}
        - {type: Pipe, name: Quits, input: ReadFromNexmark.bid, config: {command: ["true"]}}
        - {type: Combine, input: [Twice, Quits], config: {group_by: [], combine: {line: count}}}
        - {type: WriteToJson, input: Combine, config: {path: "-"}}
    expect: [{line: 18400}]

  - name: a failing program fails the job with its exit status and last words
    steps: [*guests, {type: Pipe, config: {command: [sh, -c, "echo out of cheese >&2; exit 7"], format: json}}]
    refuse: [exit status 7, out of cheese]
    status: 1

  - name: a program that is not there is named
    steps: [*guests, {type: Pipe, config: {command: [no-such-program], format: json}}]
    refuse: [no-such-program]
    status: 1

  - name: a line break is not passed off as two rows
    steps: [*guests, {type: Pipe, config: {command: [cat]}}]
    refuse: ["format: csv"]
    status: 1

  - name: a command is a list
    steps: [*guests, {type: Pipe, config: {command: sort -u}}]
    refuse: [no shell]

  - name: a stream goes through a program
    steps:
      - {type: TestStream, config: {timestamp: t, events: [{rows: [{t: 1}]}, {watermark: 5}, {rows: [{t: 7}, {t: 8}]}]}}
      - {type: Pipe, config: {command: [sort]}}
    expect: [{line: "1"}, {line: "7"}, {line: "8"}]
