# All requests, from the smallest response to the largest.
pipeline:
  type: chain
  source:
    type: ReadFromCsv
    config: {path: "{{ input }}/*"}
  transforms:
    - type: MapToFields
      config: {fields: {sent: sent, visitor: visitor, page: page}}
    - type: Sort
      config: {order_by: sent}
  sink:
    type: WriteToCsv
    config: {path: "{{ output }}/rows"}
