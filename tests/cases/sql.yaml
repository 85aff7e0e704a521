sales: &sales
  type: Create
  name: Sales
  config:
    elements:
      - {id: 1, shop: north, amount: 10}
      - {id: 2, shop: north, amount: 20}
      - {id: 3, shop: south}
      - {id: 4, shop: south, amount: 40}
      - {id: 5, amount: 20}
refunds: &refunds
  type: Create
  name: Refunds
  config:
    elements: [{id: 1, back: 10}, {id: 1, back: 15}, {id: 3}, {id: 6, back: 20}]
print: &print {type: WriteToJson, input: Query, config: {path: "-"}}
both: &both {sales: Sales, refunds: Refunds}
taps: &taps
  type: TestStream
  name: Taps
  config:
    timestamp: ts
    events:
      - rows: [{who: a, ts: 10}, {who: b, ts: 20}]
      - rows: [{who: a, ts: 5}, {who: a, ts: 70}]
      - watermark: 100
      - rows: [{who: b, ts: 130}]
changelog: &changelog {type: ToChangelog}

cases:
  - name: Sql calls its one input PCOLLECTION, and numbers the columns that have no name
    steps: [*sales, {type: Sql, config: {query: "SELECT shop, count(*), sum(amount) AS Total FROM PCOLLECTION GROUP BY shop"}}]
    expect: [{shop: north, EXPR$1: 2, Total: 30}, {shop: south, EXPR$1: 2, Total: 40}, {EXPR$1: 1, Total: 20}]

  - name: Sql matches names by letter case where that is the only way, and takes both kinds of quote
    steps: [*sales, {type: Sql, config: {query: 'SELECT `ID`, P."Amount" AS Paid FROM pcollection p WHERE SHOP = ''north'' ORDER BY paid DESC LIMIT 1'}}]
    stdout: ['{"id":2,"Paid":20}']

  - name: Sql computes by the rules of expressions
    steps: [{type: Sql, input: {}, config: {query: "SELECT 7 / 2 AS half, '10' > 9 AS more, 0.06 + 0.01 = 0.07 AS exact, year('2026-03-02T09:00:00Z') AS y"}}]
    expect: [{half: 3, more: true, exact: true, y: 2026}]

  - name: Sql fails on a constant that overflows
    steps: [*sales, {type: Sql, config: {query: "SELECT 9223372036854775807 + 1 AS n FROM PCOLLECTION"}}]
    refuse: [overflow]
    status: 1

  - name: Sql keeps a condition behind the one that guards it
    steps:
      - {type: Create, config: {elements: [{code: "7"}, {code: none}]}}
      - {type: Sql, config: {query: "SELECT code FROM PCOLLECTION WHERE code ~ '^[0-9]+$' AND CAST(code AS BIGINT) > 5"}}
    expect: [{code: "7"}]

  - name: an aggregate of no rows gives one row
    steps: [*sales, {type: Sql, config: {query: "SELECT count(*) AS n, sum(coalesce(amount, 1)) AS total, array_agg(id) AS ids FROM PCOLLECTION WHERE id > 9"}}]
    expect: [{n: 0}]

  - name: aggregates take DISTINCT, FILTER and ORDER BY
    steps:
      - *sales
      - type: Sql
        config:
          query: >
            SELECT sum(DISTINCT amount) AS d, count(*) FILTER (WHERE amount > 10) AS f,
              array_agg(id ORDER BY amount DESC NULLS LAST, id DESC) AS o, string_agg(DISTINCT shop, '+' ORDER BY shop DESC) AS s
            FROM PCOLLECTION
    expect: [{d: 70, f: 3, o: [4, 5, 2, 1, 3], s: south+north}]

  - name: ORDER BY may repeat an aggregate whose alias hides its column
    steps: [*sales, {type: Sql, config: {query: "SELECT shop, sum(amount) AS amount FROM PCOLLECTION GROUP BY shop ORDER BY sum(amount) DESC LIMIT 1"}}]
    expect: [{shop: south, amount: 40}]

  - name: a copy of the event time that is cast to a timestamp keeps the watermark
    steps:
      - *taps
      - {type: MapToFields, config: {fields: {at: CAST(ts AS TIMESTAMP)}}}
      - {type: Sql, config: {query: "SELECT count(*) AS n FROM PCOLLECTION GROUP BY TUMBLE(`at`, INTERVAL '2' MINUTE)"}}
    expect: [{n: 4}, {n: 1}]

  - name: ROLLUP adds the total, which grouping tells from a null key
    steps: [*sales, {type: Sql, config: {query: "SELECT shop, grouping(shop) AS g, count(*) AS n FROM PCOLLECTION GROUP BY ROLLUP (shop)"}}]
    expect: [{shop: north, g: 0, n: 2}, {shop: south, g: 0, n: 2}, {g: 0, n: 1}, {g: 1, n: 5}]

  - name: USING in an outer join gives the key of whichever side has one
    pipeline:
      transforms:
        - *sales
        - *refunds
        - {type: Sql, name: Query, input: *both, config: {query: "SELECT *, sales.id AS sold FROM sales FULL JOIN refunds USING (id) WHERE id > 4"}}
        - *print
    expect: [{id: 5, amount: 20, sold: 5}, {id: 6, back: 20}]

  - name: subqueries follow the logic of nulls, and a correlated count of nothing is zero
    pipeline:
      transforms:
        - *sales
        - *refunds
        - type: Sql
          name: Query
          input: *both
          config:
            query: >
              SELECT id, (SELECT count(*) FROM refunds r WHERE r.id = s.id) AS n,
                amount IN (SELECT back FROM refunds) AS seen,
                amount > ALL (SELECT back FROM refunds r WHERE r.id = s.id) AS above,
                (SELECT back FROM refunds WHERE back < amount ORDER BY back DESC LIMIT 1) AS below
              FROM sales s WHERE id < 5
        - *print
    expect:
      - {id: 1, n: 2, seen: true, above: false}
      - {id: 2, n: 0, seen: true, above: true, below: 15}
      - {id: 3, n: 1}
      - {id: 4, n: 0, above: true, below: 20}

  - name: NOT IN keeps nothing if the subquery has a null
    pipeline:
      transforms:
        - *sales
        - *refunds
        - {type: Sql, name: Query, input: *both, config: {query: "SELECT count(*) AS n FROM sales WHERE amount NOT IN (SELECT back FROM refunds)"}}
        - *print
    expect: [{n: 0}]

  - name: a subquery that stands for one value fails on two
    steps: [*sales, {type: Sql, config: {query: "SELECT (SELECT id FROM PCOLLECTION) AS id"}}]
    refuse: [more than one row]
    status: 1

  - name: EXCEPT ALL counts copies
    pipeline:
      transforms:
        - *sales
        - *refunds
        - {type: Sql, name: Query, input: *both, config: {query: "SELECT amount FROM sales EXCEPT ALL SELECT back FROM refunds"}}
        - *print
    expect: [{amount: 20}, {amount: 40}]

  - name: UNNEST gives a row for each item, and none for a null list
    steps:
      - {type: Create, config: {elements: [{id: 1, items: [{price: 2}, {price: 3}]}, {id: 2}]}}
      - {type: Sql, config: {query: "SELECT id, item.price, items[1].price AS first FROM PCOLLECTION, UNNEST(items) AS item"}}
    expect: [{id: 1, price: 2, first: 2}, {id: 1, price: 3, first: 2}]

  - name: QUALIFY and DISTINCT ON keep the first of each key
    steps:
      - *sales
      - type: Sql
        config:
          query: >
            SELECT id FROM PCOLLECTION QUALIFY row_number() OVER (PARTITION BY shop ORDER BY id DESC) = 1
            UNION ALL (SELECT DISTINCT ON (shop) id FROM PCOLLECTION ORDER BY shop, id)
    expect: [{id: 2}, {id: 4}, {id: 5}, {id: 1}, {id: 3}, {id: 5}]

  - name: a RANGE reaches by number or by interval, and reads text as a time
    steps:
      - {type: Create, config: {elements: [{n: 1, day: "2026-03-01"}, {n: 2, day: "2026-03-03"}, {n: 4, day: "2026-03-04"}]}}
      - type: Sql
        config:
          query: >
            SELECT sum(n) OVER (ORDER BY n RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING) AS near,
              avg(n) OVER (ORDER BY day RANGE INTERVAL '1' DAY PRECEDING) AS recent
            FROM PCOLLECTION
    expect: [{near: 3, recent: 1}, {near: 3, recent: 2}, {near: 4, recent: 3}]

  - name: Sql works within each window of its input
    steps: [*taps, {type: Sql, windowing: {type: fixed, size: 1m}, config: {query: "SELECT who, count(*) AS n FROM PCOLLECTION GROUP BY who"}}]
    expect: [{who: a, n: 2}, {who: b, n: 1}, {who: a, n: 1}, {who: b, n: 1}]

  - name: Sql runs continuously in the global window of a stream
    steps: [*taps, {type: Sql, config: {query: "SELECT count(*) AS n FROM PCOLLECTION"}}, *changelog]
    expect:
      - {n: 2, retraction: false}
      - {n: 2, retraction: true}
      - {n: 4, retraction: false}
      - {n: 4, retraction: true}
      - {n: 5, retraction: false}

  - name: DISTINCT on a stream only appends
    steps: [*taps, {type: Sql, config: {query: "SELECT DISTINCT who FROM PCOLLECTION"}}]
    expect: [{who: a}, {who: b}]

  - name: the first row of each key in event time only appends
    steps: [*taps, {type: Sql, config: {query: "SELECT who, ts FROM PCOLLECTION QUALIFY row_number() OVER (PARTITION BY who ORDER BY ts) = 1"}}]
    expect: [{who: a, ts: 5}, {who: b, ts: 20}]

  - name: a RANGE over event time in seconds only appends
    steps: [*taps, {type: Sql, config: {query: "SELECT ts, count(*) OVER (ORDER BY ts RANGE 10 PRECEDING) AS n FROM PCOLLECTION"}}]
    expect: [{ts: 5, n: 1}, {ts: 10, n: 2}, {ts: 20, n: 2}, {ts: 70, n: 1}, {ts: 130, n: 1}]

  - name: an outer join with a bound in time only appends
    steps:
      - *taps
      - type: Sql
        config:
          query: >
            SELECT a.ts, b.ts AS next FROM PCOLLECTION a
            LEFT JOIN PCOLLECTION b ON a.who = b.who AND b.ts BETWEEN a.ts + 1 AND a.ts + 60
    expect: [{ts: 5, next: 10}, {ts: 10, next: 70}, {ts: 20}, {ts: 70}, {ts: 130}]

  - name: GROUP BY TUMBLE only appends
    steps:
      - *taps
      - type: Sql
        config:
          query: >
            SELECT TUMBLE_END(ts, INTERVAL '1' MINUTE) AS until, count(*) AS n FROM PCOLLECTION
            GROUP BY TUMBLE(ts, INTERVAL '1' MINUTE)
    expect: [{until: "1970-01-01T00:01:00Z", n: 3}, {until: "1970-01-01T00:02:00Z", n: 1}, {until: "1970-01-01T00:03:00Z", n: 1}]

  - name: HOP as a table function takes its slide and then its size
    steps:
      - *taps
      - type: Sql
        config:
          query: >
            SELECT to_unixtime(window_start) AS since, count(*) AS n
            FROM HOP(TABLE PCOLLECTION, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '2' MINUTE)
            GROUP BY window_start, window_end
    expect: [{since: -60, n: 3}, {since: 0, n: 4}, {since: 60, n: 2}, {since: 120, n: 1}]

  - name: SESSION as a table function gives each row the bounds of its session
    steps:
      - *taps
      - type: Sql
        config:
          query: >
            SELECT ts, to_unixtime(window_start) AS since, to_unixtime(window_end) AS until
            FROM TABLE(SESSION(TABLE PCOLLECTION PARTITION BY who, DESCRIPTOR(ts), INTERVAL '30' SECOND))
            WHERE who = 'a' AND ts > 5
    expect: [{ts: 10, since: 5, until: 40}, {ts: 70, since: 70, until: 100}]

  - name: a window on a column that is not the event time makes no row late
    steps:
      - *taps
      - {type: Sql, config: {query: "SELECT count(*) AS n FROM PCOLLECTION WHERE who = 'b' GROUP BY TUMBLE(200 - ts, INTERVAL '1' MINUTE)"}}
      - *changelog
    expect: [{n: 1, retraction: false}, {n: 1, retraction: false}]
    says: [0 late]

  - name: the rows that miss their window in a query go to its output late
    pipeline:
      transforms:
        - {type: TestStream, config: {timestamp: ts, events: [{watermark: 100}, {rows: [{ts: 5}]}]}}
        - {type: Sql, input: TestStream, config: {query: "SELECT count(*) FROM PCOLLECTION GROUP BY TUMBLE(ts, INTERVAL '1' MINUTE)"}}
        - {type: MapToFields, name: Query, input: Sql.late, config: {fields: {ts: ts}}}
        - *print
    expect: [{ts: 5}]

  - name: a window builds on a named one, in QUALIFY too
    steps:
      - *sales
      - type: Sql
        config:
          query: >
            SELECT id, sum(id) OVER (ordered ROWS 1 PRECEDING) AS total FROM PCOLLECTION
            WINDOW shops AS (PARTITION BY shop), ordered AS (shops ORDER BY id) QUALIFY count(*) OVER shops > 1
    expect: [{id: 1, total: 1}, {id: 2, total: 3}, {id: 3, total: 3}, {id: 4, total: 7}]

  - name: a window can't change the partitions of the one that it builds on
    steps: [*sales, {type: Sql, config: {query: "SELECT count(*) OVER (w PARTITION BY id) FROM PCOLLECTION WINDOW w AS (ORDER BY id)"}}]
    refuse: [write this window out in full]

  - name: a frame takes an interval with no quotes
    steps:
      - *sales
      - type: Sql
        config:
          query: >
            SELECT sum(id) OVER (ORDER BY CAST(id AS TIMESTAMP) RANGE INTERVAL 1 SECOND PRECEDING) AS total
            FROM PCOLLECTION WHERE id <> 3
    expect: [{total: 1}, {total: 3}, {total: 4}, {total: 9}]

  - name: lag does not cut the fraction off its default
    steps: [*sales, {type: Sql, config: {query: "SELECT lag(id, 1, 0.5) OVER (ORDER BY id) FROM PCOLLECTION"}}]
    refuse: [cast its first argument]

  - name: lag refuses a distance that is a column
    steps: [*sales, {type: Sql, config: {query: "SELECT lag(shop, id) OVER (ORDER BY id) FROM PCOLLECTION"}}]
    refuse: [must be a constant]

  - name: semi and anti joins take USING, and need no side
    pipeline:
      transforms:
        - *sales
        - *refunds
        - type: Sql
          name: Query
          input: *both
          config:
            query: >
              SELECT id FROM sales LEFT ANTI JOIN refunds USING (id)
              UNION ALL SELECT -id FROM sales SEMI JOIN refunds USING (id)
        - *print
    expect: [{id: 2}, {id: 4}, {id: 5}, {id: -1}, {id: -3}]

  - name: a number with an underscore is not read as a smaller one and an alias
    steps: [*sales, {type: Sql, config: {query: "SELECT amount * 1_000 FROM PCOLLECTION"}}]
    refuse: ["a number can't hold `_`"]

  - name: UNNEST takes a list made of the row's columns
    steps: [*sales, {type: Sql, config: {query: "SELECT n FROM PCOLLECTION s, UNNEST([s.id, s.amount]) AS n WHERE id = 2"}}]
    expect: [{n: 2}, {n: 20}]

  - name: a stream can't be sorted whole
    steps: [*taps, {type: Sql, config: {query: "SELECT who FROM PCOLLECTION ORDER BY who"}}]
    refuse: ["a stream can't be sorted"]

  - name: a wrong name in a query is pointed at in the file
    text: |
      pipeline:
        type: chain
        transforms:
          - {type: Create, config: {elements: [{amount: 1}]}}
          - type: Sql
            config:
              query: |
                SELECT amount
                FROM PCOLLECTION
                WHERE amuont > 1
    refuse: ["no column `amuont`", "did you mean `amount`?", "pipeline.yaml:10:17"]

  - name: a wrong table gets the nearest input
    pipeline: {transforms: [*sales, *refunds, {type: Sql, name: Query, input: *both, config: {query: "SELECT * FROM sale"}}, *print]}
    refuse: ["no table `sale`", "did you mean `sales`?"]

  - name: a statement that is not a query is refused
    steps: [*sales, {type: Sql, config: {query: "DELETE FROM PCOLLECTION"}}]
    refuse: ["`DELETE` is not supported"]

  - name: Join on one field numbers the names that clash
    pipeline: {transforms: [*sales, *refunds, {type: Join, name: Query, input: *both, config: {equalities: id}}, *print]}
    expect:
      - {id: 1, shop: north, amount: 10, id0: 1, back: 10}
      - {id: 1, shop: north, amount: 10, id0: 1, back: 15}
      - {id: 3, shop: south, id0: 3}

  - name: Join keeps the unmatched rows of the inputs under outer, and quotes any name
    pipeline:
      transforms:
        - *sales
        - *refunds
        - type: Join
          name: Query
          input: {'a"b': Sales, order: Refunds}
          config:
            equalities: [{'a"b': amount, order: back}]
            type: {outer: [order]}
            fields: {'a"b': {'x" FROM y': id}, order: [back]}
        - *print
    expect: [{'x" FROM y': 1, back: 10}, {back: 15}, {}, {'x" FROM y': 2, back: 20}, {'x" FROM y': 5, back: 20}]

  - name: Join refuses equalities that leave an input out
    pipeline:
      transforms:
        - *sales
        - *refunds
        - {type: Join, name: Query, input: {a: Sales, b: Refunds, c: Sales}, config: {equalities: [{a: id, b: id}]}}
        - *print
    refuse: ["do not connect `c`"]
