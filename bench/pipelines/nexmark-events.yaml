# Writes Nexmark's events as JSON, each table in two files that are in order of time and span all of it.
pipeline:
  transforms:
    - {type: ReadFromNexmark, name: Events, config: {events: {{ events }}}}
{% for table, key in [('person', 'id'), ('auction', 'id'), ('bid', 'price')] %}{% for part in [0, 1] %}
    - type: Sql
      name: {{ table }}{{ part }}
      input: Events.{{ table }}
      config: {query: "SELECT * FROM PCOLLECTION WHERE {{ key }} % 2 = {{ part }} ORDER BY date_time"}
    - type: WriteToJson
      input: {{ table }}{{ part }}
      config: {path: "{{ output }}/{{ table }}/{{ part }}.json", shard_name_template: ""}
{% endfor %}{% endfor %}
