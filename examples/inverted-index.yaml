# Lists, for each word, the documents that hold it. Here each line of a file is a document.
#
#   penstock run examples/inverted-index.yaml

pipeline:
  type: chain
  transforms:
    - type: ReadFromText
      config: {path: examples/data/river.txt}
    - type: Sql
      config:
        query: |
          WITH documents AS (SELECT row_number() OVER () AS document, lower(line) AS text FROM PCOLLECTION)
          SELECT word, array_agg(DISTINCT document ORDER BY document) AS documents
          FROM documents, UNNEST(split(regexp_replace(text, '[^a-z]+', ' ', 'g'))) AS words (word)
          GROUP BY word
          ORDER BY word
    - type: WriteToJson
      config: {path: "-"}
