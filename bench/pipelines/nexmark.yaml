# One Nexmark query on JSON files. Its changes are spelled as CSV and printed, so that every column is computed.
pipeline:
  transforms:
{% for table in tables | split(' ') %}
    - type: ReadFromJson
      name: {{ table }}
      config: {path: "{{ input }}/{{ table }}/*.json", event_time: {field: date_time, max_delay: 4s}}
    - type: MapToFields
      name: {{ table }}s
      input: {{ table }}
      config:
        append: true
        drop: [date_time{{ ', expires' if table == 'auction' }}]
        fields: {date_time: CAST(date_time AS TIMESTAMP){{ ', expires: CAST(expires AS TIMESTAMP)' if table == 'auction' }}}
{% endfor %}
    - type: Sql
      input: { {% for table in tables | split(' ') %}{{ table }}: {{ table }}s, {% endfor %} }
      config:
        query: {{ query }}
    - {type: ToChangelog, input: Sql}
    - {type: WriteToCsv, input: ToChangelog, config: {path: "-"}}
