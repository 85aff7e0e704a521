# Prints what to add to each minute's total for the sales that hot-and-cold.yaml found late. Each late row lists the
# windows that it missed, so it is counted in those and in no other.

pipeline:
  type: chain
  transforms:
    - type: ReadFromJson
      config: {path: out/late/sales*}
    - type: Explode
      config: {fields: missed_windows}
    - type: MapToFields
      config:
        fields: {shop: shop, amount: amount, minute: missed_windows.start}
    - type: Combine
      config:
        group_by: [shop, minute]
        combine: {amount: sum}
    - type: WriteToJson
      config: {path: "-"}
