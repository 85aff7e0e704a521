# Transform types that a document defines.
library: &library
  lib/main.yaml: |
    - include: more.yaml
    - {type: javaJar, config: {jar: x.jar}, transforms: {FromJava: "urn:x"}}
    - type: yaml
      transforms:
        Count:
          requires_inputs: false
          config_schema: {properties: {to: {type: integer}}, required: [to]}
          body: |
            type: Create
            config:
              elements:
                {% for n in range(1, to + 1) %}
                - {n: {{ n }}}
                {% endfor %}
        Label:
          config_schema: {properties: {text: {type: string}}}
          body: |
            type: Create
            config: {elements: [{label: {{ text }}}]}
        Triangle:
          config_schema: {properties: {side: {type: integer}}}
          body: |
            {% if side == 0 %}
            {type: Create, config: {elements: [{n: 0}]}}
            {% else %}
            type: chain
            transforms:
              - {type: Triangle, config: {side: {{ side - 1 }}}}
              - {type: Add, config: {amount: {{ side }}}}
            {% endif %}
        Forever: {body: {type: Forever}}
        Twins: {body: "{transforms: [{% for _ in range(50) %}{type: Litter},{% endfor %}]}"}
        Litter: {body: "{transforms: [{% for _ in range(50) %}{type: Flatten},{% endfor %}]}"}
  lib/more.yaml: |
    - include: main.yaml
    - type: yaml
      transforms:
        Add:
          config_schema: {properties: {amount: {type: integer}, into: {type: string}}}
          body: {type: MapToFields, config: {fields: {"{{ into | default('n') }}": "n + {{ amount }}"}}}
        Invert:
          body: {type: MapToFields, config: {fields: {n: 6 / (n - 1)}, error_handling: {output: bad}}}
included: &included {providers: [{include: lib/main.yaml}]}
two: &two {type: Count, config: {to: 2}}

cases:
  - name: included types are a source and a transform, and files may include each other
    files: *library
    top: *included
    steps: [*two, {type: Add, config: {amount: 10, into: m}}]
    expect: [{m: 11}, {m: 12}]

  - name: a provided type may use itself
    files: *library
    top: *included
    steps: [{type: Triangle, config: {side: 10}}]
    expect: [{n: 55}]

  - name: a provided type has the outputs of its body
    files: *library
    top: *included
    pipeline:
      transforms:
        - *two
        - {type: Invert, input: Count}
        - {type: StripErrorMetadata, input: Invert.bad}
        - {type: WriteToJson, input: [Invert, StripErrorMetadata], config: {path: "-"}}
    expect: [{n: 6}, {n: 1}]

  - name: a value stays the text that it is
    files: *library
    top: *included
    pipeline:
      transforms:
        - {type: Label, name: A, config: {text: "x}, {label: y # '\n"}}
        - {type: Label, name: B, config: {text: "true"}}
        - {type: Label, name: C, config: {text: ""}}
        - {type: WriteToJson, input: [A, B, C], config: {path: "-"}}
    expect: [{label: "x}, {label: y # '\n"}, {label: "true"}, {label: ""}]

  - name: an inline provider keeps its template from the file's with raw, and can be renamed
    text: |
      providers:
        - type: renaming
          transforms: {Pair: Row, Again: Row}
          config:
            mappings: {Pair: {first: a}, Again: Pair}
            defaults: {Pair: {a: 0, b: 2}}
            underlying_provider:
              type: yaml
              transforms:
                Row:
                  config_schema: {properties: {a: {type: integer}, b: {type: integer}}}
                  body: "{% raw %}{type: Create, config: {elements: [{a: {{ a }}, b: {{ b }}}]}}{% endraw %}"
      pipeline:
        transforms:
          - {type: Pair, config: {first: 1}}
          - {type: Again, config: {first: 3, b: 4}}
          - {type: WriteToJson, input: [Pair, Again], config: {path: "-"}}
    expect: [{a: 1, b: 2}, {a: 3, b: 4}]

  - {name: a misspelt key is refused, files: *library, top: *included, steps: [{type: Count, config: {too: 1}}], refuse: ["`to`?"]}
  - {name: a value of the wrong type is refused, files: *library, top: *included, steps: [{type: Count, config: {to: x}}], refuse: ["`to`", integer]}
  - {name: a required key is required, files: *library, top: *included, steps: [{type: Count}], refuse: ['"to" is a required']}
  - {name: a variable with no value is refused, files: *library, top: *included, steps: [*two, {type: Add}], refuse: ["`amount` is undefined", more.yaml]}
  - {name: a misspelt provided type gets a hint, files: *library, top: *included, steps: [{type: Triangel}], refuse: ["`Triangle`?"]}
  - {name: endless recursion is refused, files: *library, top: *included, steps: [{type: Forever}], refuse: [100 levels]}
  - {name: provided steps count against the limit, files: *library, top: *included, steps: [{type: Twins}], refuse: [2000 steps]}
  - {name: an included jar is refused where it is used, files: *library, top: *included, steps: [{type: FromJava}], refuse: ["`javaJar` is not supported", FromJava]}
  - {name: a missing file is named, top: *included, steps: [*two], refuse: [lib/main.yaml]}
  - {name: a URL is refused, top: {providers: [{include: "gs://bucket/p.yaml"}]}, steps: [*two], refuse: [URL is not supported]}

  - name: a Python provider is refused by name
    top: {providers: [{type: pythonPackage, transforms: {Mine: a.B}}]}
    steps: [{type: Create, config: {elements: [1]}}]
    refuse: ["`pythonPackage` is not supported"]

  - name: a type is defined once
    files: *library
    top: {providers: [{include: lib/main.yaml}, {type: yaml, transforms: {Add: {body: {type: Flatten}}}}]}
    steps: [*two]
    refuse: ["two providers define `Add`"]
