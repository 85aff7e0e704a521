# How steps are wired together.
numbers: &numbers {type: Create, config: {elements: [{n: 1}, {n: 2}, {n: 3}]}}
big: &big {type: Filter, config: {keep: n > 1}}
double: &double {type: MapToFields, config: {fields: {n: n * 2}}}
print: &print {type: WriteToJson, config: {path: "-"}}
stamp: &stamp {type: AssignTimestamps, config: {timestamp: n}}
sum: &sum {type: Combine, config: {group_by: [], combine: {n: sum}}}
parity: &parity
  type: Partition
  config: {by: "CASE WHEN n % 2 = 0 THEN 'even' ELSE 'odd' END", outputs: [even, odd]}
careful: &careful {type: ReadFromJson, name: Read, config: {path: in.json, error_handling: {output: bad}}}
mixed: &mixed {in.json: "{\"n\": 1}\n{oops\n"}
zero: &zero {type: MapToFields, config: {fields: {n: 0}}}

cases:
  - name: a composite's steps may come in any order, and go by name or by type
    pipeline:
      transforms: [{<<: *print, input: Twice}, {<<: *double, name: Twice, input: Filter}, {<<: *big, name: Big, input: Create}, *numbers]
    expect: [{n: 4}, {n: 6}]

  - name: a chain's source and sink are its first and last steps
    pipeline: {type: chain, sink: *print, transforms: [*big], source: *numbers}
    expect: [{n: 2}, {n: 3}]

  - name: a composite's source and sink are wired by hand
    pipeline: {source: *numbers, transforms: [{<<: *big, input: Create}], sink: {<<: *print, input: Filter}}
    expect: [{n: 2}, {n: 3}]

  - name: a list of inputs is flattened, and may name one step twice
    pipeline: {transforms: [*numbers, {<<: *big, input: Create}, {<<: *print, input: [Filter, Filter, Create]}]}
    expect: [{n: 1}, {n: 2}, {n: 2}, {n: 2}, {n: 3}, {n: 3}, {n: 3}]

  - name: a nested composite takes a map of inputs and gives a map of outputs
    pipeline:
      transforms:
        - {<<: *numbers, name: Few}
        - {type: Create, name: Ten, config: {elements: [{n: 10}]}}
        - type: composite
          name: Both
          input: {few: Few, one: Ten}
          transforms: [{<<: *big, input: few}, {<<: *double, input: one}]
          output: {kept: Filter, doubled: MapToFields}
        - {<<: *print, input: [Both.kept, Both.doubled]}
    expect: [{n: 2}, {n: 3}, {n: 20}]

  - name: a composite whose steps name no input acts as a chain
    pipeline: {transforms: [*numbers, {type: composite, input: Create, transforms: [*big, *double]}, {<<: *print, input: composite}]}
    expect: [{n: 4}, {n: 6}]

  - name: chains nest in chains, and a composite in one calls its input `input`
    steps:
      - {type: chain, transforms: [*numbers, {type: chain, transforms: [*big]}]}
      - {type: composite, transforms: [{<<: *double, input: input}], output: MapToFields}
    expect: [{n: 4}, {n: 6}]

  - name: a composite in a chain whose steps name no input acts as a chain too
    steps: [*numbers, {type: composite, transforms: [*big, *double]}]
    expect: [{n: 4}, {n: 6}]

  - name: a chain gives all the outputs of its last step
    pipeline: {transforms: [{type: chain, name: Split, transforms: [*numbers, *parity]}, {<<: *print, input: Split.odd}]}
    expect: [{n: 1}, {n: 3}]

  - name: a chain's output renames the tags of its last step
    pipeline:
      transforms: [{type: chain, name: Split, transforms: [*numbers, *parity], output: {pairs: even}}, {<<: *print, input: Split.pairs}]
    expect: [{n: 2}]

  - name: extra transforms read a chain's error output
    files: *mixed
    pipeline:
      type: chain
      transforms: [*careful, *print]
      extra_transforms: [{<<: *zero, input: Read.bad}, {<<: *print, input: MapToFields}]
    expect: [{n: 1}, {n: 0}]
    says: [1 rejected]

  - name: the good rows of a step with an error output go by the tag `good` too
    files: *mixed
    pipeline: {transforms: [*careful, {<<: *zero, input: Read.bad}, {<<: *print, input: [Read.good, MapToFields]}]}
    expect: [{n: 1}, {n: 0}]

  - name: an empty input declares a root
    pipeline: {type: chain, transforms: [{<<: *numbers, input: {}}, *sum, *print]}
    expect: [{n: 6}]

  - name: a name may hold a dot
    pipeline: {transforms: [*numbers, {<<: *parity, name: v1.2, input: Create}, {<<: *print, input: v1.2.even}]}
    expect: [{n: 2}]

  - name: windowing on the pipeline reaches its roots, and new timestamps assign windows anew
    pipeline: {type: chain, windowing: {type: fixed, size: 2s}, transforms: [*numbers, *stamp, *sum, *print]}
    expect: [{n: 1}, {n: 5}]

  - name: a root's own windowing wins over the pipeline's
    pipeline:
      type: chain
      windowing: {type: fixed, size: 2s}
      transforms: [{<<: *numbers, windowing: {type: fixed, size: 3s}}, *stamp, *sum, *print]
    expect: [{n: 3}, {n: 3}]

  - name: windowing on a nested chain windows its input
    steps: [*numbers, *stamp, {type: chain, windowing: {type: fixed, size: 2s}, transforms: [*sum]}]
    expect: [{n: 1}, {n: 5}]

  - name: options, resource hints, tests and other top-level keys change no result
    top: {options: {streaming: true}, tests: [{name: unused}], template_variables: [day], providers: []}
    steps: [{<<: *numbers, resource_hints: {min_ram: 1GB}}, *sum]
    expect: [{n: 6}]

  - name: a pipeline needs no sink
    pipeline: *numbers
    stdout: []
    says: ["3 rows read, 0 written"]

  - name: a cycle is refused, with its steps
    pipeline:
      transforms: [*numbers, {<<: *big, name: A, input: [Create, C]}, {<<: *big, name: B, input: A}, {<<: *big, name: C, input: B}]
    refuse: [cycle, A -> B -> C -> A]

  - name: a step that reads itself is a cycle
    pipeline: {transforms: [{<<: *big, input: Filter}]}
    refuse: [cycle, Filter -> Filter]

  - name: an unknown input gets the nearest name
    pipeline: {transforms: [{<<: *numbers, name: Numbers}, {<<: *print, input: Nubmers}]}
    refuse: [no step named `Nubmers`, "did you mean `Numbers`?"]

  - name: a step inside a composite is out of sight from outside it
    pipeline: {transforms: [{type: chain, transforms: [*numbers]}, {<<: *print, input: Create}]}
    refuse: [no step named `Create`]

  - name: a reference that matches two steps is refused
    pipeline: {transforms: [*numbers, *numbers, {<<: *print, input: Create}]}
    refuse: ["`Create` is ambiguous"]

  - name: an unknown output gets the nearest tag
    pipeline: {transforms: [*numbers, {<<: *parity, input: Create}, {<<: *print, input: Partition.od}]}
    refuse: [has no output `od`, "did you mean `odd`?"]

  - name: a step with several outputs is not read by its bare name
    steps: [*numbers, *parity]
    refuse: [several outputs, "`Partition.even`"]

  - name: a sink has no output
    steps: [*numbers, *print]
    refuse: [WriteToJson has no output]

  - name: a composite with no output says how to give one
    pipeline: {transforms: [{type: composite, transforms: [*numbers]}, {<<: *print, input: composite}]}
    refuse: [has no output, "`output`"]

  - name: a transform with no input is refused
    pipeline: {transforms: [*numbers, *big]}
    refuse: [Filter has no input, "type: chain"]

  - name: a source with an input is refused
    steps: [*numbers, *numbers]
    refuse: [takes no input]

  - name: a map of inputs is refused on a step that takes one
    pipeline: {transforms: [*numbers, {<<: *big, input: {a: Create, b: Create}}]}
    refuse: [takes one input]

  - name: a step in a chain may not name its input
    steps: [*numbers, {<<: *big, input: Create}]
    refuse: [in a chain, extra_transforms]

  - name: an error output that nothing reads is refused
    files: *mixed
    steps: [*careful]
    refuse: [nothing reads the error output `Read.bad`]

  - name: two sinks on one path are refused, however it is spelled
    pipeline:
      transforms:
        - *numbers
        - {type: WriteToJson, input: Create, config: {path: out/rows}}
        - {type: WriteToCsv, input: Create, config: {path: ./out/rows}}
    refuse: [would replace that of]
    outputs: {out/*: []}

  - name: two readers of standard input are refused
    stdin: "a\n"
    pipeline: {transforms: [{type: ReadFromText, config: {path: "-"}}, {type: ReadFromText, config: {path: "-"}}]}
    refuse: [reads standard input already]

  - name: a misspelt type is refused before a missing input is noticed
    steps: [{type: ReadFromCsv, config: {path: absent.csv}}, {type: Fliter}]
    refuse: [unknown transform type `Fliter`, "did you mean `Filter`?"]

  - name: another engine's name for a step gets ours
    steps: [*numbers, {type: GroupBy}]
    refuse: ["did you mean `Combine`?"]

  - name: a word in place of a map gets the map's keys
    steps: [{type: ReadFromCsv, config: {path: a.csv, event_time: ts}}]
    refuse: ["its keys are `field`, `max_delay`"]

  - name: a count of a column that is not there is shown how to count rows
    steps: [*numbers, {type: Combine, config: {group_by: [], combine: {rows: count}}}]
    refuse: [no column `rows`, "`count(*)`"]

  - name: a path that starts with a tilde makes no folder of that name
    pipeline: {type: chain, transforms: [*numbers, {type: WriteToJson, config: {path: ~/out}}]}
    refuse: [only a shell takes `~`]

  - name: a misspelt variable that has a default is warned of
    steps: [{type: Create, config: {elements: [{day: "{{ first | default('monday') }}"}]}}]
    expect: [{day: monday}]
    args: [-p, firs=2]
    says: [has no variable `firs`]

  - name: a template is not run as a plain pipeline
    text: "template: {parameters: [{name: n}]}\npipeline: {type: Create, config: {elements: [1]}}"
    refuse: [is a template, penstock template run]

  - name: an anchor under the key template makes no template
    text: "template: &rows {elements: [1]}\npipeline: {type: chain, transforms: [{type: Create, config: *rows}, {type: WriteToJson, config: {path: '-'}}]}"
    expect: [{element: 1}]

  - name: a misspelt config key gets the nearest one
    steps: [*numbers, {type: Filter, config: {kep: n > 1}}]
    refuse: [unknown key `kep` in the config of Filter, "did you mean `keep`?"]

  - name: a missing config key is named
    steps: [*numbers, {type: Combine, config: {combine: {n: sum}}}]
    refuse: [Combine needs `group_by`]

  - name: a config key beside the config is sent inside it
    steps: [*numbers, {type: Filter, keep: n > 1}]
    refuse: [unknown key `keep`, put it under `config`]

  - name: a misspelt key of a chain is refused
    pipeline: {type: chain, transform: [*numbers]}
    refuse: ["did you mean `transforms`?"]

  - {name: a step needs a type, steps: [{name: First}], refuse: [no `type`]}
  - {name: a pipeline needs steps, pipeline: {transforms: []}, refuse: [has no steps]}
  - {name: a document needs a pipeline, text: "pipelines: {}", refuse: [no `pipeline`]}

  - {name: Kinesis is refused by name, steps: [{type: ReadFromKinesis}], refuse: ["`ReadFromKinesis` is not supported"]}
