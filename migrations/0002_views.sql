-- Views read only `events`, never the clock, and must work in a stock sqlite3 3.40.
--
-- The comment on a view's first line and on each of its columns is what `fairlog sql --schema`
-- prints. Every look-up is by (kind, subject) or by demand, which have indexes; the rest is done
-- by sorting, so that no view is quadratic.

PRAGMA user_version = 2;

CREATE VIEW rounds ( -- One row for each round that left a trace.
  id,           -- Its number.
  at,           -- When it ran.
  seq,          -- Its first event.
  actor,        -- Who ran it.
  seed,         -- The source of its random choices.
  rules_version -- The version of the rules that decided it; 0 for another scheduler.
) AS
SELECT subject, at, seq, actor, body ->> 'seed', body ->> 'rules_version'
FROM events WHERE kind = 'round';

CREATE VIEW demands ( -- One row for each demand.
  id,           -- Its number.
  label,        -- The label of its first ask; `asks` has them all.
  group_name,   -- Its group; NULL for the root.
  user,         -- Who asked.
  count,        -- Its units, over all its asks.
  state,        -- waiting, granted, done, cancelled or rejected.
  submitted_at, -- When it was made.
  granted_at,   -- When it first had a grant for every unit; NULL if it never did.
  wait_s,       -- Seconds from the one to the other; NULL too where a history does not say.
  priority,     -- Within a group, higher goes first.
  limit_s,      -- The longest that it said it would run.
  gang,         -- 1 if it takes all its units at once or none.
  foreign_id,   -- Its id in the history that it came from.
  seq           -- Its event.
) AS
SELECT
  id, label, group_name, user, count,
  CASE
    WHEN EXISTS (SELECT 1 FROM events WHERE kind = 'rejected' AND subject = id) THEN 'rejected'
    WHEN EXISTS (SELECT 1 FROM events WHERE kind = 'cancelled' AND subject = id) THEN 'cancelled'
    WHEN count > (
      SELECT count(*) FROM events g WHERE g.demand = id AND NOT EXISTS (
        SELECT 1 FROM events WHERE kind IN ('ending', 'ended') AND subject = g.subject AND body ->> 'requeue')
    ) THEN 'waiting'
    WHEN EXISTS (
      SELECT 1 FROM events g WHERE g.demand = id AND NOT EXISTS (
        SELECT 1 FROM events WHERE kind = 'ended' AND subject = g.subject)
    ) THEN 'granted'
    ELSE 'done'
  END,
  submitted_at,
  (SELECT at FROM events WHERE seq = served),
  -- A grant's own wait restarts when a unit queues again. The cast keeps whole seconds whole.
  (SELECT CASE
     WHEN count = 1 OR body ->> 'wait_s' IS NULL THEN body ->> 'wait_s'
     ELSE CAST(printf('%.3f', (julianday(at) - julianday(began_at)) * 86400) AS NUMERIC)
   END FROM events WHERE seq = served),
  priority, limit_s, gang, foreign_id, seq
FROM (
  SELECT d.*, CASE d.count
    WHEN 1 THEN (SELECT min(seq) FROM events WHERE demand = d.id)
    ELSE (
      SELECT min(seq) FROM (
        SELECT seq, sum(units) OVER (ORDER BY seq) AS has FROM (
          SELECT seq, 1 AS units FROM events WHERE demand = d.id
          UNION ALL
          SELECT e.seq, -1 FROM events g
          CROSS JOIN events e ON e.kind IN ('ending', 'ended') AND e.subject = g.subject
          WHERE g.demand = d.id AND e.body ->> 'requeue'
        )
      ) WHERE has = d.count
    )
  END AS served
  FROM (
    SELECT
      subject AS id,
      body ->> '$.asks[0].label' AS label,
      body ->> 'group' AS group_name,
      body ->> 'user' AS user,
      CASE json_array_length(body, '$.asks')
        WHEN 1 THEN body ->> '$.asks[0].count'
        ELSE (SELECT sum(value ->> 'count') FROM json_each(body, '$.asks'))
      END AS count,
      coalesce(body ->> '$.foreign.submitted_at', at) AS submitted_at,
      at AS began_at,
      coalesce(body ->> 'priority', 0) AS priority,
      body ->> 'limit' AS limit_s,
      coalesce(body ->> 'gang', 0) AS gang,
      body ->> '$.foreign.id' AS foreign_id,
      seq
    FROM events WHERE kind = 'demanded'
  ) d
);

CREATE VIEW asks ( -- One row for each label that a demand asks for.
  demand,   -- The demand.
  ask,      -- Which of its asks, from 0.
  label,    -- The kind of unit.
  count,    -- How many.
  resources -- JSON: the amounts that replace the label's own.
) AS
SELECT d.subject, a.key, a.value ->> 'label', a.value ->> 'count', a.value -> 'resources'
FROM events d, json_each(d.body, '$.asks') a WHERE d.kind = 'demanded';

CREATE VIEW grants ( -- One row for each unit given room on a host.
  id,          -- Its number.
  demand,      -- Whom it is for; NULL for warm stock that nobody claimed.
  label,       -- The kind of unit.
  group_name,  -- Its demand's group; NULL for the root.
  user,        -- Its demand's user.
  host,        -- Where it is.
  round,       -- The round that gave it its room.
  state,       -- building, ready, in-use, held or ending; at last released, preempted, expired or failed.
  granted_at,  -- When it got its room.
  ended_at,    -- When its room came free.
  wait_s,      -- Seconds that its unit had waited, since it was submitted or last had to queue again.
  claimed_at,  -- When a demand took it, if it began as warm stock.
  seconds,     -- How long it had its room, up to the last event if it still has.
  reason,      -- Why it ended, where the state does not say it all.
  resources,   -- JSON: what it takes, with cpu in cores and memory in bytes.
  assignment,  -- JSON: its devices and NUMA cells.
  other_hosts, -- JSON: the further hosts of an observed job that spans several.
  seq          -- The event that gave it its room.
) AS
SELECT
  g.subject,
  coalesce(g.demand, c.demand),
  g.body ->> 'label',
  coalesce(c.body, g.body) ->> 'group',
  coalesce(c.body, g.body) ->> 'user',
  g.body ->> 'host',
  g.body ->> 'round',
  CASE
    WHEN e.seq IS NOT NULL THEN e.body ->> 'outcome'
    WHEN EXISTS (SELECT 1 FROM events WHERE kind = 'ending' AND subject = g.subject) THEN 'ending'
    WHEN (SELECT max(seq) FROM events WHERE kind = 'held' AND subject = g.subject)
       > coalesce((SELECT max(seq) FROM events WHERE kind = 'unheld' AND subject = g.subject), 0) THEN 'held'
    WHEN g.body ->> 'state' = 'building'
     AND NOT EXISTS (SELECT 1 FROM events WHERE kind = 'launched' AND subject = g.subject) THEN 'building'
    WHEN coalesce(g.demand, c.demand) IS NULL THEN 'ready'
    ELSE 'in-use'
  END,
  g.at,
  e.at,
  coalesce(c.body, g.body) ->> 'wait_s',
  c.at,
  round((julianday(coalesce(e.at, (SELECT at FROM events ORDER BY seq DESC LIMIT 1))) - julianday(g.at)) * 86400, 3),
  coalesce(
    (SELECT body FROM events WHERE kind = 'ending' AND subject = g.subject ORDER BY seq LIMIT 1), e.body
  ) ->> 'reason',
  g.body -> 'resources',
  g.body -> 'assignment',
  g.body -> 'other_hosts',
  g.seq
FROM events g
LEFT JOIN events c ON c.kind = 'claimed' AND c.subject = g.subject
LEFT JOIN events e ON e.kind = 'ended' AND e.subject = g.subject
WHERE g.kind = 'granted';

CREATE VIEW waits ( -- One row for each stretch that a queue waited for one cause.
  label,      -- The queue's label.
  group_name, -- Its group; NULL for the root, where unmet min-ready waits too.
  cause,      -- Why it waited.
  since,      -- When that began.
  until,      -- When it ended; NULL if it has not.
  seconds,    -- How long it lasted, up to the last event if it has not ended.
  obstacle,   -- JSON: the label, group, user, demand, host or rule that was in the way.
  seq         -- The event that began it.
) AS
SELECT
  label, group_name, cause, since, until,
  round((julianday(coalesce(until, (SELECT at FROM events ORDER BY seq DESC LIMIT 1))) - julianday(since)) * 86400, 3),
  obstacle, seq
FROM (
  SELECT
    body ->> 'label' AS label,
    body ->> 'group' AS group_name,
    body ->> 'cause' AS cause,
    body -> 'obstacle' AS obstacle,
    at AS since,
    lead(at) OVER (PARTITION BY body ->> 'label', body ->> 'group' ORDER BY seq) AS until,
    seq
  FROM events WHERE kind = 'waiting'
)
WHERE cause IS NOT NULL;

CREATE VIEW starvation ( -- One row for each stretch that a label waited and got no usable grant.
  label,   -- The label.
  since,   -- When it began to wait, or last got a grant while it went on waiting.
  until,   -- When it got one or stopped waiting; NULL if it has not.
  seconds, -- How long that took, up to the last event if it goes on.
  seq      -- The event that began it.
) AS
WITH
  queues AS (
    SELECT body ->> 'label' AS label, body ->> 'group' AS group_name, body ->> 'cause' IS NOT NULL AS waits, seq, at
    FROM events WHERE kind = 'waiting'
  ),
  steps AS (
    SELECT label, seq, at, 0 AS served,
      waits - lag(waits, 1, 0) OVER (PARTITION BY label, group_name ORDER BY seq) AS change
    FROM queues
    UNION ALL
    SELECT body ->> 'label', seq, at, 1, 0 FROM events
    WHERE kind IN ('granted', 'claimed') AND body ->> 'state' IS NOT 'building'
    UNION ALL
    SELECT (SELECT body ->> 'label' FROM events WHERE kind = 'granted' AND subject = l.subject), seq, at, 1, 0
    FROM events l WHERE kind = 'launched'
  ),
  counted AS (
    SELECT *, sum(change) OVER (PARTITION BY label ORDER BY seq ROWS UNBOUNDED PRECEDING) AS waiting FROM steps
  ),
  stretches AS (
    SELECT label, seq, at, waiting, lead(at) OVER (PARTITION BY label ORDER BY seq) AS until
    FROM counted WHERE (served AND waiting > 0) OR (change = 1 AND waiting = 1) OR (change = -1 AND waiting = 0)
  )
SELECT
  label, at, until,
  round((julianday(coalesce(until, (SELECT at FROM events ORDER BY seq DESC LIMIT 1))) - julianday(at)) * 86400, 3),
  seq
FROM stretches WHERE waiting > 0 AND until IS NOT at;

CREATE VIEW holds ( -- One row for each time that a grant was put on hold, or its hold was changed.
  grant_id,   -- The grant.
  label,      -- Its label.
  host,       -- Its host.
  actor,      -- Who held it.
  reason,     -- Why.
  since,      -- When.
  until,      -- When the hold was lifted, changed or ended; NULL if it stands.
  seconds,    -- How long it lasted, up to the last event if it stands.
  expires_at, -- When it was to run out, if it was given an end.
  seq         -- Its event.
) AS
SELECT
  h.subject, g.body ->> 'label', g.body ->> 'host', h.actor, h.body ->> 'reason', h.at, e.at,
  round((julianday(coalesce(e.at, (SELECT at FROM events ORDER BY seq DESC LIMIT 1))) - julianday(h.at)) * 86400, 3),
  h.body ->> 'until', h.seq
FROM events h
CROSS JOIN events g ON g.kind = 'granted' AND g.subject = h.subject
LEFT JOIN events e ON e.seq = (
  SELECT min(seq) FROM events
  WHERE kind IN ('held', 'unheld', 'ending', 'ended') AND subject = h.subject AND +seq > h.seq
)
WHERE h.kind = 'held';

CREATE VIEW preemptions ( -- One row for each grant that was taken back.
  grant_id,   -- The grant.
  at,         -- When it was told to go.
  demand,     -- Whose it was.
  label,      -- Its label.
  group_name, -- Its demand's group; NULL for the root.
  user,       -- Its demand's user.
  host,       -- Its host.
  lost_s,     -- Seconds for which its demand had had it.
  for_demand, -- The demand that its room was wanted for.
  for_group,  -- That demand's group.
  reason,     -- Why that demand came first.
  seq         -- Its event.
) AS
SELECT
  p.subject, p.at, coalesce(g.demand, c.demand), g.body ->> 'label',
  coalesce(c.body, g.body) ->> 'group', coalesce(c.body, g.body) ->> 'user', g.body ->> 'host',
  round((julianday(p.at) - julianday(coalesce(c.at, g.at))) * 86400, 3),
  p.body ->> 'for_demand',
  (SELECT body ->> 'group' FROM events WHERE kind = 'demanded' AND subject = p.body ->> 'for_demand'),
  p.body ->> 'reason', p.seq
FROM events p
CROSS JOIN events g ON g.kind = 'granted' AND g.subject = p.subject
LEFT JOIN events c ON c.kind = 'claimed' AND c.subject = p.subject
WHERE p.kind IN ('ending', 'ended') AND p.body ->> 'outcome' = 'preempted'
  AND NOT EXISTS (SELECT 1 FROM events WHERE kind = 'ending' AND subject = p.subject AND +seq < p.seq);

CREATE VIEW reservations ( -- One row for each time that room was kept for a demand.
  demand,     -- The demand.
  label,      -- The label that it waited for.
  group_name, -- Its group; NULL for the root.
  hosts,      -- JSON: what was kept, by host.
  since,      -- When.
  start_by,   -- The start that was promised; NULL if a grant in the way had no limit.
  until,      -- When it ended; NULL if it stands.
  outcome,    -- started, replaced, cancelled, stalled, hopeless or outranked.
  seq         -- Its event.
) AS
SELECT
  r.subject, r.body ->> 'label', r.body ->> 'group', r.body -> 'hosts', r.at, r.body ->> 'start_by', e.at,
  CASE e.kind
    WHEN 'granted' THEN 'started'
    WHEN 'claimed' THEN 'started'
    WHEN 'reserved' THEN 'replaced'
    WHEN 'unreserved' THEN e.body ->> 'outcome'
    ELSE e.kind
  END,
  r.seq
FROM events r
LEFT JOIN events e ON e.seq = (
  SELECT min(seq) FROM (
    SELECT min(seq) AS seq FROM events WHERE kind = 'reserved' AND subject = r.subject AND seq > r.seq
    UNION ALL SELECT min(seq) FROM events WHERE kind = 'unreserved' AND subject = r.subject AND seq > r.seq
    UNION ALL SELECT min(seq) FROM events WHERE kind = 'cancelled' AND subject = r.subject AND seq > r.seq
    UNION ALL SELECT min(seq) FROM events WHERE demand = r.subject AND seq > r.seq
  )
)
WHERE r.kind = 'reserved';

CREATE VIEW scores ( -- One row for each weigher that had a part in choosing a grant's host.
  grant_id,       -- The grant.
  round,          -- Its round.
  label,          -- Its label.
  host,           -- The host that won.
  runner_up,      -- The best other host.
  weigher,        -- The weigher, by the name that the config gives it.
  score,          -- What it gave the winner.
  runner_up_score -- What it gave the other.
) AS
SELECT
  g.subject, g.body ->> 'round', g.body ->> 'label', g.body ->> 'host', g.body ->> '$.choice.runner_up',
  p.key, p.value ->> 0, p.value ->> 1
FROM events g, json_each(g.body, '$.choice.parts') p WHERE g.kind = 'granted';

CREATE VIEW entitlements ( -- One row for each resource, each time that a group's entitlement changed.
  group_name, -- The group, without those under it; NULL for the root.
  resource,   -- The resource.
  entitled,   -- How much it could use.
  requested,  -- How much it used and waited for.
  since,      -- From when.
  until,      -- When its entitlement next changed; NULL if it stands.
  seq         -- Its event.
) AS
SELECT
  e.group_name, r.key, r.value,
  coalesce((SELECT value FROM json_each(e.amounts, '$.requested') WHERE key = r.key), 0),
  e.at, e.until, e.seq
FROM (
  SELECT
    g.value ->> 'group' AS group_name, g.value AS amounts, at, seq,
    lead(at) OVER (PARTITION BY g.value ->> 'group' ORDER BY seq) AS until
  FROM events, json_each(body, '$.groups') g WHERE kind = 'entitled'
) e, json_each(e.amounts, '$.entitled') r;

CREATE VIEW config_changes ( -- One row for each entry that a config revision set or removed.
  revision, -- The revision.
  at,       -- When it was applied.
  actor,    -- Who applied it.
  section,  -- hosts, labels, groups, aggregates, filters, weighers, policy or placement.
  name,     -- The entry or setting.
  value,    -- What it became, as JSON or a plain value; NULL if it was removed.
  previous, -- What it had been; NULL if it was not set.
  source,   -- The file or flag that it came from.
  until,    -- When it next changed; NULL if it stands.
  seq       -- The revision's event.
) AS
SELECT revision, at, actor, section, name, value, lag(value) OVER entry, source, lead(at) OVER entry, seq
FROM (
  SELECT
    subject AS revision, at, actor, c.value ->> 'section' AS section, c.value ->> 'name' AS name,
    c.value ->> 'value' AS value, c.value ->> 'source' AS source, seq
  FROM events, json_each(body, '$.changes') c WHERE kind = 'configured'
)
WINDOW entry AS (PARTITION BY section, name ORDER BY seq);

CREATE VIEW hosts ( -- One row for each host in the config.
  name,       -- Its name.
  state,      -- up, drained or down.
  since,      -- When it was added or last marked.
  reason,     -- Why it was marked.
  capacity,   -- JSON: what it has, before any overcommit or reserve.
  labels,     -- JSON: the only labels that it serves; NULL for any.
  attributes, -- JSON: its own attributes.
  driver      -- 1 if a driver launches its grants.
) AS
SELECT
  name, state, since, reason,
  value -> 'capacity', value -> 'labels', value -> 'attributes', coalesce(value ->> 'driver', 0)
FROM (
  -- Beside one max(), SQLite takes the other columns from the row that has it.
  SELECT name, state, at AS since, reason, value, max(seq)
  FROM (
    SELECT name, state, at, reason, seq, max(iif(stands, value, NULL)) OVER (PARTITION BY name) AS value
    FROM (
      SELECT name, 'up' AS state, at, NULL AS reason, iif(previous IS NULL, seq, 0) AS seq, value, until IS NULL AS stands
      FROM config_changes WHERE section = 'hosts'
      UNION ALL
      SELECT body ->> 'host', body ->> 'state', at, body ->> 'reason', seq, NULL, 0
      FROM events WHERE kind = 'host-marked'
    )
  )
  GROUP BY name
)
WHERE value IS NOT NULL;
