# Counts the words that occur more than once.
#
#   penstock run examples/wordcount.yaml -p input='books/*.txt'

pipeline:
  type: chain
  transforms:
    - type: ReadFromText
      config:
        path: "{{ input | default('examples/data/river.txt') }}"
    - type: MapToFields
      config:
        fields:
          word: split(regexp_replace(lower(line), '[^a-z]+', ' ', 'g'), ' ')
    - type: Explode
      config: {fields: word}
    - type: Combine
      config:
        group_by: word
        combine:
          count: {value: word, fn: count}
    - type: Filter
      config:
        keep: word != '' AND count > 1
    - type: WriteToCsv
      config: {path: "-"}
