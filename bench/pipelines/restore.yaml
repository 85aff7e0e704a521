# Keeps each line of a watched folder as a key, and prints those that start with `ping`.
pipeline:
  type: chain
  transforms:
    - type: ReadFromText
      config: {path: "input/*", watch: {interval: 10ms}}
    - type: Deduplicate
    - type: Filter
      config: {keep: "line LIKE 'ping%'"}
    - type: WriteToText
      config: {path: "-"}
