# Joins clicks with users, and counts them by path and year of birth.
#
#   penstock run examples/clicks-by-age.yaml

pipeline:
  transforms:
    - {type: ReadFromCsv, name: Clicks, config: {path: examples/data/clicks.csv}}
    - {type: ReadFromCsv, name: Users, config: {path: examples/data/users.csv}}
    - type: Sql
      input: {clicks: Clicks, users: Users}
      config:
        query: |
          SELECT path, birth_year, count(*) AS hits
          FROM clicks JOIN users USING (user_id)
          GROUP BY path, birth_year
          HAVING hits > 1
          ORDER BY hits DESC, path
    - {type: WriteToCsv, input: Sql, config: {path: "-"}}
