# The pipeline's text: YAML, Jinja, and where errors point.
cases:
  - name: scalars are YAML 1.2, and lose no digit
    text: |
      pipeline:
        type: chain
        source:
          type: Create
          config:
            elements: [{a: no, b: 12:30, c: 2026-01-31, d: 02139, e: 9007199254740993, f: 123456789012345678901234, g: !!str 7, h: 1.0e+3}]
        sink: {type: WriteToJson, config: {path: "-"}}
    expect: [{a: "no", b: "12:30", c: "2026-01-31", d: "02139", e: 9007199254740993, f: "123456789012345678901234", g: "7", h: 1000}]

  - name: a byte-order mark and CRLF are fine
    text: "\uFEFF# A comment\r\npipeline:\r\n  type: chain\r\n  source: {type: Create, config: {elements: [1]}}\r\n  sink:\r\n    type: WriteToJson\r\n    config:\r\n      path: '-'\r\n"
    expect: [{element: 1}]

  - name: aliases and merge keys share steps
    text: |
      shared: &add {type: MapToFields, config: {fields: {element: element + 1}}}
      pipeline:
        type: chain
        transforms: [{type: Create, config: {elements: [1]}}, *add, {<<: *add, name: Again}, {type: WriteToJson, config: {path: "-"}}]
    expect: [{element: 3}]

  - name: a key given twice is refused at the second
    text: "pipeline:\n  type: chain\n  type: composite\n"
    refuse: [the key `type` is given twice, "pipeline.yaml:3:3"]

  - name: broken YAML is refused with its line
    text: "pipeline:\n  type: chain\n  transforms: [}\n"
    refuse: [invalid YAML, "pipeline.yaml:3:"]

  - name: a glob that YAML takes for an alias is told to use quotes
    text: "pipeline:\n  type: ReadFromCsv\n  config:\n    path: *.csv\n"
    refuse: ["pipeline.yaml:4:11", put that in quotes]

  - {name: an empty file is refused, text: "# Nothing\n", refuse: [the document is empty]}
  - {name: a second document is refused, text: "pipeline: {}\n---\npipeline: {}\n", refuse: [a second YAML document]}
  - {name: a list is no document, text: "- type: Create\n", refuse: [no `pipeline`]}

  - name: nesting past the limit is refused
    text: "pipeline: {{ '[' * 200 }}{{ ']' * 200 }}"
    refuse: [128 levels]

  - name: an unknown column is shown in its line, with the nearest one
    text: |
      # Totals for each user.

      pipeline:
        type: chain
        transforms:
          - {type: Create, config: {elements: [{user_id: é, n: 1}]}}
          - type: Combine
            name: Totals
            config:
              group_by: user
              combine: {n: sum}
    refuse:
      - 'error: no column `user` in the input of Combine "Totals"'
      - pipeline.yaml:10:19
      - "  ^^^^ did you mean `user_id`?"

  - name: an error points at the word inside an expression, on the template's own line
    text: |
      pipeline:
        type: chain
        transforms:
          - {type: Create, config: {elements: [{total: 1}]}}
      {% for n in range(5) %}
          - {type: Filter, config: {keep: total < {{ n }} }}
      {% endfor %}
          - {type: Filter, config: {keep: total > 0 AND totl < 9}}
    refuse: ["pipeline.yaml:8:51", "  ^^^^ did you mean `total`?"]

  - name: an error in an included file points into that file
    files: {steps.yaml: "# Shared steps.\n[{type: Create, config: {elemnts: [1]}}]\n"}
    text: "pipeline:\n  transforms: {% include 'steps.yaml' %}\n"
    refuse: ["steps.yaml:2:26", "did you mean `elements`?"]

  - name: a parameter arrives as the text given, in any quoting
    args: [-p, "v=C:\\new \"a\" it's #1: [x], &y <z> = é\nend"]
    text: |
      pipeline:
        type: chain
        source:
          type: Create
          config:
            elements:
              - a: "{{ v }}"
                b: '{{ v }}'
                c: {{ v }}
        sink: {type: WriteToJson, config: {path: "-"}}
    expect: [{a: &given "C:\\new \"a\" it's #1: [x], &y <z> = é\nend", b: *given, c: *given}]

  - name: an unquoted parameter may be a number or a dash, and `safe` pastes it as YAML
    args: [-p, n=-5, -p, zip=02134, -p, out=-, -p, "list=[1, 2]"]
    text: |
      pipeline:
        type: chain
        source: {type: Create, config: {elements: [{n: {{ n }}, zip: {{ zip }}, list: {{ list | safe }} }]}}
        sink: {type: WriteToJson, config: {path: {{ out }} }}
    expect: [{n: -5, zip: "02134", list: [1, 2]}]

  - name: variables come from JSON, from named flags and from parameters, which win
    args: [--jinja_variables, '{"rows": {"a": 1, "b": 2}, "c": "old"}', "--jinja_variable_flags=d,e", --d=4, --e, "5", -p, c=new]
    text: |
      pipeline:
        type: chain
        source:
          type: Create
          config:
            elements:
      {% for key, value in rows.items() %}
              - {key: {{ key.upper() }}, value: {{ value }}, rest: {{ c }}{{ d }}{{ e }} }
      {% endfor %}
        sink: {type: WriteToJson, config: {path: "-"}}
    expect: [{key: A, value: 1, rest: new45}, {key: B, value: 2, rest: new45}]

  - name: an undefined variable is named, with the flag that sets it
    text: "# {{ ignored }}\npipeline:\n  type: {{ kind | upper }}\n"
    refuse: ["`kind` is undefined", -p kind=VALUE, "pipeline.yaml:3:"]

  - name: a macro is imported from another file
    files: {lib/macros.yaml: "# Macros.\n{% macro keep(floor) %}{type: Filter, config: {keep: element > {{ floor }} }}{% endmacro %}"}
    text: |
      {% import 'lib/macros.yaml' as lib %}
      pipeline:
        type: chain
        transforms: [{type: Create, config: {elements: [1, 5]}}, {{ lib.keep(2) }}, {type: WriteToJson, config: {path: "-"}}]
    expect: [{element: 5}]

  - name: the template knows the date
    steps:
      - {type: Create, config: {elements: ["{{ datetime.datetime.now().strftime('%Y-%m-%d %f') }}"]}}
      - {type: MapToFields, config: {fields: {recent: "element > '2025'", length: length(element)}}}
    expect: [{recent: true, length: 17}]

  - name: a template moves dates and times by a timedelta
    text: |
      {% set now, today, span = datetime.datetime.now(), datetime.date.today(), datetime.timedelta %}
      pipeline:
        type: chain
        transforms:
          - type: Create
            config:
              elements:
                - today: "{{ today }}"
                  last_week: "{{ (today - span(weeks=1)).strftime('%Y-%m-%d') }}"
                  now: "{{ now.isoformat() }}"
                  later: "{{ now + span(1, hours=1.5) }}"
          - type: MapToFields
            config:
              fields:
                days: CAST(today AS DATE) - CAST(last_week AS DATE)
                seconds: to_unixtime(CAST(later AS TIMESTAMP)) - to_unixtime(CAST(now AS TIMESTAMP))
          - {type: WriteToJson, config: {path: "-"}}
    expect: [{days: 7, seconds: 91800}]

  - {name: a date joined to text with no format is refused, text: "a: {{ 'x' ~ datetime.date.today() }}", refuse: [strftime]}
  - {name: a missing include is named, text: "{% include 'absent.yaml' %}", refuse: [absent.yaml]}
  - {name: broken Jinja is refused with its line, text: "a: 1\nb: {% if %}", refuse: [syntax error, "pipeline.yaml:2:"]}
  - {name: a file that includes itself is refused, text: "{% include 'pipeline.yaml' %}", refuse: [recursion]}

  - name: a template that would never finish is refused
    text: "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"
    refuse: [instructions to render]
