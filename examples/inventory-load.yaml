# Loads stock movements into a Delta table as they are. inventory-history.yaml then transforms them with SQL.
#
#   penstock run examples/inventory-load.yaml

pipeline:
  type: chain
  transforms:
    - type: ReadFromCsv
      config: {path: examples/data/stock.csv}
    - type: WriteToDelta
      config: {table: out/movements, mode: overwrite}
