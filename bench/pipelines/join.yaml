# Each page's requests by their visitors' years of birth.
pipeline:
  transforms:
    - {type: ReadFromCsv, name: Requests, config: {path: "{{ input }}/*.csv"}}
    - {type: ReadFromCsv, name: Visitors, config: {path: "{{ input }}/visitors"}}
    - type: Sql
      input: {requests: Requests, visitors: Visitors}
      config:
        query: SELECT page, born, count(*) AS requests FROM requests JOIN visitors USING (visitor) GROUP BY page, born
    - {type: WriteToCsv, input: Sql, config: {path: "{{ output }}/rows"}}
