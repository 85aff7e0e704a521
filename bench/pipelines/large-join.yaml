# Requests by their visitors' years of birth. There are too many visitors to copy to each worker.
pipeline:
  transforms:
    - {type: ReadFromCsv, name: Requests, config: {path: "{{ input }}/*.csv"}}
    - {type: ReadFromCsv, name: Visitors, config: {path: "{{ input }}/visitors"}}
    - type: Sql
      input: {requests: Requests, visitors: Visitors}
      config:
        query: >
          SELECT born, count(*) AS requests, sum(sent) AS sent, max(token) AS token
          FROM requests JOIN visitors USING (visitor) GROUP BY born
    - {type: WriteToCsv, input: Sql, config: {path: "{{ output }}/rows"}}
