# `wordcount`, in Python. Beam runs it too.
pipeline:
  type: chain
  source:
    type: ReadFromText
    config: {path: "{{ input }}/*"}
  transforms:
    - type: MapToFields
      config:
        language: python
        fields: {word: "line.split(' ')"}
    - type: Explode
      config: {fields: word}
    - type: Combine
      config:
        group_by: word
        combine:
          uses: {value: word, fn: count}
  sink:
    type: WriteToCsv
    config: {path: "{{ output }}/rows"}
