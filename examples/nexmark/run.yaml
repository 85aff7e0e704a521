# Runs one of the Nexmark queries in this folder on generated auctions, and prints its changes.
#
#   penstock run examples/nexmark/run.yaml -p query=q5 --streaming

pipeline:
  transforms:
    - type: ReadFromNexmark
      name: Events
      config:
        events: {{ events | default(100000) | int }}
        rate: {{ rate | default(10000) | int }}
    - type: Sql
      input: {person: Events.person, auction: Events.auction, bid: Events.bid}
      config:
        query: |
          {% filter indent(10) %}{% include (query | default('q0')) ~ '.sql' %}{% endfilter %}
    - type: ToChangelog
      input: Sql
    - type: WriteToJson
      input: ToChangelog
      config: {path: "-"}
