one: &one {type: Create, config: {elements: [{n: 1}]}}
three: &three {type: Create, config: {elements: [{k: a, n: 4}, {k: b, n: 0}, {k: a, n: 10}]}}
# `v` is of the type `any`, and so is `items`.
untyped: &untyped
  type: MapToFields
  config: {language: javascript, fields: {k: k, v: "n == 0 ? 0.5 : n", items: "[k, n]"}}

cases:
  - name: a Python callable is a lambda, a builtin, a dotted name, a def after imports, or a function in a file
    files: {udf.py: "import math\n\ndef root(row):\n    return math.isqrt(row.n)\n\nUNUSED = 1\n"}
    steps:
      - {type: Create, config: {elements: [{n: 17, "unit price": 2}]}}
      - type: MapToFields
        config:
          language: python
          fields:
            cost: {callable: "lambda row: getattr(row, 'unit price') * row.n"}
            width: {callable: len}
            copy: {callable: copy.copy}
            root: {path: udf.py, name: root}
            lines:
              callable: |
                import textwrap
                def lines(row):
                  return textwrap.dedent("""\
                    a

                    # b""").splitlines()
    expect: [{cost: 34, width: 2, copy: {n: 17, "unit price": 2}, root: 4, lines: [a, "", "# b"]}]

  - name: a JavaScript callable is an arrow, a function, or a function in a file
    files: {udf.js: "const RATE = 3;\nfunction scale(row) { return row.n * RATE; } // scaled"}
    steps:
      - {type: Create, config: {elements: [{n: 2, class: x, box: {sides: [1]}}]}}
      - type: MapToFields
        config:
          language: javascript
          fields:
            names: {callable: "row => Object.keys(row)"}
            kind: {callable: "function (row) { return row.class; };"}
            box: {callable: "({box, n}) => { box.sides.push(n); return box; }"}
            scaled: {path: udf.js, name: scale}
    expect: [{names: [n, class, box], kind: x, box: {sides: [1, 2]}, scaled: 6}]

  - name: JavaScript keeps integers and every digit of an untouched field
    steps:
      - {type: Create, config: {elements: [{id: 9007199254740993, n: 6, x: 2.0}]}}
      - {type: MapToFields, config: {language: javascript, append: true, fields: {half: n / 2, part: n / 4, next: id + 1n}}}
    stdout: ['{"id":9007199254740993,"n":6,"x":2.0,"half":3,"part":1.5,"next":9007199254740994}']

  - name: Python sees each type of column, and nulls at every depth
    steps:
      - {type: Create, config: {elements: [{s: "a\0é", l: [[1, null], null], r: {x: null}}, {s: null, l: null, r: null}]}}
      - type: MapToFields
        config:
          append: true
          fields:
            t: TIMESTAMP '2026-03-01 12:00:00.5'
            d: DATE '2026-03-01'
            c: CAST(1.25 AS DECIMAL(5, 2))
            b: CAST('hi' AS VARBINARY)
            m: map(['k'], [1])
      - {type: MapToFields, config: {language: python, fields: {seen: "repr([s, l, r, t.to_rfc3339(), t.hour, d.day, c, b, m])"}}}
    expect:
      - seen: "['a\\x00é', [[1, None], None], Row(x=None), '2026-03-01T12:00:00.500000Z', 12, 1, Decimal('1.25'), b'hi', {'k': 1}]"
      - seen: "[None, None, None, '2026-03-01T12:00:00.500000Z', 12, 1, Decimal('1.25'), b'hi', {'k': 1}]"

  - name: a name that differs only in letter case is the column, unless it is called
    steps:
      - {type: Create, config: {elements: [{Name: ab, Len: 1}]}}
      - {type: MapToFields, config: {language: python, fields: {a: len(name.title()), b: {callable: "lambda r: r.NAME.title()"}}}}
    expect: [{a: 2, b: Ab}]

  - name: a Python condition may be any object
    steps: [*three, {type: Filter, config: {language: python, keep: {callable: "import re\nlambda row: re.match('b', row.k)"}}}]
    expect: [{k: b, n: 0}]

  - name: an output_type shapes rows, lists and maps
    steps:
      - *one
      - type: MapToFields
        config:
          language: python
          fields:
            row:
              expression: "{'b': (b'x',), 'extra': 0, 'a': n}"
              output_type: &row {type: object, properties: {a: {type: number}, b: {type: array, items: {type: bytes}}}}
            map: {expression: "{'x': n}", output_type: &map {type: object, additionalProperties: {type: integer}}}
            at: {expression: "'2026-01-01T01:00:00+01:00'", output_type: {type: string, format: date-time}}
      - type: MapToFields
        config:
          language: javascript
          append: true
          fields: {row2: {expression: "({...row, extra: 0})", output_type: *row}, map2: {expression: "({y: map.x})", output_type: *map}}
    stdout:
      - '{"row":{"a":1.0,"b":["eA=="]},"map":{"x":1},"at":"2026-01-01T00:00:00Z","row2":{"a":1.0,"b":["eA=="]},"map2":{"y":1}}'

  - name: a Python result that breaks its output_type fails its row
    steps: [*three, {type: MapToFields, config: {language: python, fields: {m: {expression: "n or 'none'", output_type: integer}}}}]
    refuse: ['{"n":0}', "TypeError(\"'none' violates schema"]
    status: 1

  - name: a JavaScript result that breaks its output_type fails its row
    steps: [*three, {type: MapToFields, config: {language: javascript, fields: {m: {expression: n / 4, output_type: integer}}}}]
    refuse: ['{"n":10}', "2.5 violates schema"]
    status: 1

  - name: a Python failure shows the row and the script's own line
    steps:
      - *three
      - {type: MapToFields, config: {language: python, fields: {m: {callable: "def share(row):\n  whole = 20\n  return whole // row.n"}}}}
    refuse: ['{"n":0}', "ZeroDivisionError(", "line 3, in share", "return whole // row.n"]
    status: 1

  - name: a JavaScript failure shows the row and the script's own line
    steps:
      - *three
      - {type: Filter, config: {language: javascript, keep: {callable: "row => {\n  if (!row.n) throw new RangeError('none');\n  return true;\n}"}}}
    refuse: ['{"n":0}', "RangeError: none", "if (!row.n) throw"]
    status: 1

  - name: StopIteration and SystemExit fail their rows like any other exception
    steps: [*three, {type: MapToFields, config: {language: python, fields: {m: next(iter(range(n)))}}}]
    refuse: ['{"n":0}', "StopIteration()"]
    status: 1

  - name: an integer past 64 bits is an error
    steps: [*three, {type: MapToFields, config: {language: python, fields: {m: n * 1000000000000000000}}}]
    refuse: ['{"n":10}', "integer overflow"]
    status: 1

  - name: a Python syntax error is refused
    steps: [*one, {type: Filter, config: {language: python, keep: "n >"}}]
    refuse: [SyntaxError, "line 1"]

  - name: a JavaScript syntax error is refused
    steps: [*one, {type: Filter, config: {language: javascript, keep: "n >"}}]
    refuse: [SyntaxError]

  - name: an unknown Python name is refused
    steps: [{type: Create, config: {elements: [{price: 1}]}}, {type: Filter, config: {language: python, keep: "prise > 0"}}]
    refuse: [prise, "did you mean `price`?"]

  - name: an unknown field of the row is refused
    steps: [{type: Create, config: {elements: [{price: 1}]}}, {type: Filter, config: {language: python, keep: {callable: "lambda r: r.prise"}}}]
    refuse: [prise, "did you mean `price`?"]

  - name: an unknown name that no row reaches is no fault
    steps: [*one, {type: Filter, config: {language: python, keep: "n or missing"}}]
    expect: [{n: 1}]

  - name: a missing package is reported with the command that installs it
    steps: [*one, {type: Filter, config: {language: python, keep: n, dependencies: ["penstock-absent>=2"]}}]
    refuse: ["python3 -m pip install 'penstock-absent>=2'"]

  - name: a callable needs a language of scripts
    steps: [*one, {type: Filter, config: {keep: {callable: "lambda r: r.n"}}}]
    refuse: ["language: python"]

  - name: a function is given in one form only
    steps: [*one, {type: Filter, config: {language: python, keep: {expression: n, path: udf.py}}}]
    refuse: ["just one of"]

  - name: Java is refused by name
    steps: [*one, {type: Filter, config: {language: java, keep: n > 1}}]
    refuse: ["`language: java` is not supported"]

  - name: scripts print to standard error, and find standard input empty
    stdin: "x\n"
    steps:
      - {type: ReadFromText, config: {path: "-"}}
      - type: MapToFields
        config:
          language: python
          fields: {read: {callable: "import os, sys\ndef f(row):\n  print('said', row.line)\n  os.write(1, b'raw')\n  return sys.stdin.read()"}}
      - {type: Filter, config: {language: javascript, keep: "console.log('logged', {read}) || true"}}
    expect: [{read: ""}]
    says: [said x, raw, 'logged {"read":""}']

  - name: Python that hangs is stopped at its time limit
    steps:
      - *three
      - {type: Filter, config: {language: python, time_limit: 500ms, keep: {callable: "def f(row):\n  while not row.n:\n    pass"}}}
    refuse: ['{"n":0}', "`time_limit` of 500ms", "in f"]
    status: 1

  - name: JavaScript that hangs is stopped at its time limit, whatever it catches
    steps:
      - *three
      - {type: Filter, config: {language: javascript, time_limit: 200ms, keep: {callable: "r => { for (;;) try { while (!r.n); return 1 } catch {} }"}}}
    refuse: ['{"n":0}', "`time_limit` of 200ms"]
    status: 1

  - name: JavaScript that eats memory is stopped at its limit
    steps:
      - *one
      - {type: Filter, config: {language: javascript, memory_limit: 64MiB, keep: {callable: "r => { for (const all = [];;) all.push(new ArrayBuffer(1e6)) }"}}}
    refuse: [memory_limit]
    status: 1

  - name: endless Python recursion fails its row
    steps: [*one, {type: Filter, config: {language: python, keep: {callable: "def f(row):\n  return f(row)"}}}]
    refuse: [RecursionError, more calls]
    status: 1

  - name: endless JavaScript recursion fails its row
    steps: [*one, {type: Filter, config: {language: javascript, keep: {callable: "function f(row) { return f(row) + 1 }"}}}]
    refuse: [stack]
    status: 1

  - name: a result that holds itself fails its row
    steps: [*one, {type: MapToFields, config: {language: javascript, fields: {m: {callable: "r => (r.n = r)"}}}}]
    refuse: [nested more than 100 deep]
    status: 1

  - name: Python that dies is traced to its row
    steps: [*three, {type: Filter, config: {language: python, keep: {callable: "import os\nlambda row: row.n or os._exit(7)"}}}]
    refuse: ['{"n":0}', "Python died", "7"]
    status: 1

  - name: times, rows and dicts survive from one script to the next
    steps:
      - *one
      - type: MapToFields
        config:
          language: python
          fields:
            at: {callable: &at "import datetime\nlambda r: datetime.datetime.fromisoformat('2026-03-01T09:30:00+02:00')"}
            box: "[beam.Row(values=[n]), {'text': '2026-03-01', 'nan': float('nan')}]"
      - {type: MapToFields, config: {language: python, append: true, fields: {seen: "[at.hour, box[0].values, box[1]['text'][:4]]"}}}
      - {type: MapToFields, config: {language: javascript, append: true, fields: {next: "new Date(at.getTime() + 1000)"}}}
      - {type: MapToFields, config: {language: python, append: true, fields: {second: next.second}}}
    stdout:
      - '{"at":"2026-03-01T09:30:00+02:00","box":[{"values":[1]},{"text":"2026-03-01","nan":null}],"seen":[9,[1],"2026"],"next":"2026-03-01T07:30:01.000Z","second":1}'

  - name: a script's datetime is an event time
    steps:
      - *one
      - {type: AssignTimestamps, config: {language: python, timestamp: {callable: *at}}}
      - {type: ExtractWindowingInfo, config: {fields: [timestamp]}}
    expect: [{n: 1, timestamp: "2026-03-01T07:30:00Z"}]

  - name: values of any type are summed, averaged, ordered and joined
    steps:
      - *three
      - *untyped
      - type: Combine
        config:
          group_by: k
          combine: {v: sum, low: {value: v, fn: min}, high: {value: v, fn: max}, usual: {value: v, fn: mean}, items: concat}
    stdout:
      - '{"k":"a","v":14,"low":4,"high":10,"usual":7.0,"items":["a",4,"a",10]}'
      - '{"k":"b","v":0.5,"low":0.5,"high":0.5,"usual":0.5,"items":["b",0]}'

  - name: values of any type are ranked by value, and computed with
    steps:
      - *three
      - *untyped
      - {type: Top, config: {n: 1, order_by: v}}
      - {type: MapToFields, config: {fields: {twice: v * 2, is_last: "v = items[2]"}}}
    stdout: ['{"twice":20,"is_last":true}']

  - name: values of any type are sorted by value
    steps: [*three, *untyped, {type: Sort, config: {order_by: v}}, {type: Combine, config: {group_by: [], combine: {v: group}}}]
    expect: [{v: [0.5, 4, 10]}]

  - name: values of any type are grouped by, and written as CSV
    pipeline:
      type: chain
      transforms:
        - *three
        - *untyped
        - {type: Explode, config: {fields: items}}
        - {type: Combine, config: {group_by: items, combine: {v: count}}}
        - {type: WriteToCsv, config: {path: "-"}}
    stdout: ["items,v", "a,2", "b,1", "4,1", "0,1", "10,1"]

  - name: a sum of text fails
    steps: [*three, *untyped, {type: Combine, config: {group_by: [], combine: {v: {value: "items[0]", fn: sum}}}}]
    refuse: ["`sum` takes floats and 64-bit integers"]
    status: 1

  - name: a custom combiner is one of Beam's, a builtin, a dotted name, a function or a CombineFn
    steps:
      - *three
      - type: Combine
        config:
          language: python
          group_by: k
          combine:
            least: {value: n, fn: {type: apache_beam.transforms.combiners.TopCombineFn, config: {n: 1, reverse: true}}}
            ordered: {value: -n, fn: sorted}
            middle: {value: n, fn: statistics.median}
            joined: {value: str(n), fn: "lambda texts: '+'.join(texts)"}
            powers:
              value: n
              fn:
                config: {power: 2}
                type: |
                  import apache_beam as beam
                  class Powers(beam.CombineFn):
                    def __init__(self, power): self.power = power
                    def create_accumulator(self): return 0
                    def add_input(self, total, n): return total + n ** self.power
                    def merge_accumulators(self, totals): return sum(totals)
                    def extract_output(self, total): return total
    expect:
      - {k: a, least: [4], ordered: [-10, -4], middle: 7, joined: "4+10", powers: 116}
      - {k: b, least: [0], ordered: [0], middle: 0, joined: "0", powers: 0}

  - name: TopCombineFn keeps the largest values, repeats too
    steps:
      - {type: Create, config: {elements: [3, 9, 1, 9, 7, 7, 2]}}
      - type: Combine
        config:
          language: python
          group_by: []
          combine: {element: {fn: {type: apache_beam.transforms.combiners.TopCombineFn, config: {n: 3}}}}
    expect: [{element: [9, 9, 7]}]

  - name: a custom combiner follows sessions that merge, and retractions
    steps:
      - type: TestStream
        config:
          timestamp: t
          events: [{rows: [{t: 0, n: 1}, {t: 15, n: 2}]}, {rows: [{t: 8, n: 4}]}]
      - type: Combine
        windowing: {type: sessions, gap: 10s, trigger: {repeat: {count: 1}}, accumulation: retracting}
        config: {language: python, group_by: [], combine: {n: math.prod}}
      - type: Combine
        windowing: {type: global, trigger: {repeat: {count: 1}}, accumulation: accumulating}
        config: {language: python, group_by: [], combine: {total: {value: n, fn: sum}, n: sorted}}
    expect: [{total: 3, n: [1, 2]}, {total: 8, n: [8]}]

  - name: a combiner that can't be imported is refused
    steps: [*three, {type: Combine, config: {language: python, group_by: k, combine: {n: {fn: absent.Combiner}}}}]
    refuse: ["No module named 'absent'"]

  - name: a misspelt aggregate is not taken for Python
    steps: [*three, {type: Combine, config: {language: python, group_by: k, combine: {n: summ}}}]
    refuse: ["did you mean `sum`?"]
