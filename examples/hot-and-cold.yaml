# Totals sales by the minute. The hot path prints each minute as the watermark passes it. A sale that comes after its
# minute has closed takes the cold path to out/late, where backfill.yaml picks it up.
#
#   penstock run examples/hot-and-cold.yaml
#   penstock run examples/backfill.yaml

pipeline:
  transforms:
    # A scripted stream, so that every run is the same. For a live one, use ReadFromJson with `watch` and `event_time`.
    - type: TestStream
      name: Sales
      config:
        timestamp: ts
        events:
          - rows:
              - {ts: "2026-03-02T09:00:10Z", shop: north, amount: 5}
              - {ts: "2026-03-02T09:00:50Z", shop: north, amount: 7}
          - watermark: "2026-03-02T09:01:00Z"
          - rows:
              - {ts: "2026-03-02T09:01:20Z", shop: north, amount: 3}
              - {ts: "2026-03-02T09:00:30Z", shop: north, amount: 9}
    - type: Combine
      name: Totals
      input: Sales
      windowing: {type: fixed, size: 1m}
      config:
        group_by: shop
        combine: {amount: sum}
    - type: chain
      name: Hot
      input: Totals
      transforms:
        - {type: ExtractWindowingInfo, config: {fields: {minute: window_start}}}
        - {type: WriteToJson, config: {path: "-"}}
    - type: WriteToJson
      name: Cold
      input: Totals.late
      config: {path: out/late/sales}
