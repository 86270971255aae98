-- Rollups gain two labels, two figures and the span `quarter`, which is 15 minutes and has only `by_user` 0.
-- `parents` has the orgs above `org`, nearest first, as JSON strings with a newline on each side of each.
-- `markup_nanodollars` is the price less the cost.
CREATE TABLE new_rollups (
    by_user BIGINT NOT NULL,
    span TEXT NOT NULL,
    start BIGINT NOT NULL,
    "user" TEXT NOT NULL,
    plan TEXT NOT NULL,
    org TEXT NOT NULL,
    key TEXT NOT NULL,
    tags TEXT NOT NULL,
    task TEXT NOT NULL,
    model TEXT NOT NULL,
    provider TEXT NOT NULL,
    outcome TEXT NOT NULL,
    usage_source TEXT NOT NULL,
    limit_name TEXT NOT NULL,
    steps TEXT NOT NULL,
    model_asked TEXT NOT NULL,
    calls BIGINT NOT NULL,
    refused BIGINT NOT NULL,
    throttled BIGINT NOT NULL,
    ceiling_hits BIGINT NOT NULL,
    degraded BIGINT NOT NULL,
    provider_rate_limits BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL,
    cached_input_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cost_nanodollars BIGINT NOT NULL,
    at_risk_nanodollars BIGINT NOT NULL DEFAULT 0,
    at_risk_tokens BIGINT NOT NULL DEFAULT 0,
    capped BIGINT NOT NULL DEFAULT 0,
    truncated BIGINT NOT NULL DEFAULT 0,
    policy TEXT NOT NULL DEFAULT '',
    parents TEXT NOT NULL DEFAULT '',
    failed BIGINT NOT NULL DEFAULT 0,
    markup_nanodollars BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (
        by_user, span, start, "user", plan, org, key, tags, task, model, provider, outcome, usage_source, limit_name,
        steps, model_asked, policy, parents
    )
) WITHOUT ROWID;
INSERT INTO new_rollups
SELECT *, '', '', CASE WHEN outcome IN ('provider_error', 'interrupted') THEN calls ELSE 0 END, 0 FROM rollups;
DROP TABLE rollups;
ALTER TABLE new_rollups RENAME TO rollups;

-- Each user's calls by quarter of an hour, which add up to an hour in any time zone. There are nearly as many of these
-- as there are rows, so they have no other labels.
CREATE TABLE user_quarters (
    start BIGINT NOT NULL,
    "user" TEXT NOT NULL,
    org TEXT NOT NULL,
    parents TEXT NOT NULL,
    calls BIGINT NOT NULL,
    refused BIGINT NOT NULL,
    throttled BIGINT NOT NULL,
    ceiling_hits BIGINT NOT NULL,
    degraded BIGINT NOT NULL,
    provider_rate_limits BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL,
    cached_input_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cost_nanodollars BIGINT NOT NULL,
    at_risk_nanodollars BIGINT NOT NULL,
    at_risk_tokens BIGINT NOT NULL,
    capped BIGINT NOT NULL,
    truncated BIGINT NOT NULL,
    failed BIGINT NOT NULL,
    markup_nanodollars BIGINT NOT NULL,
    PRIMARY KEY (start, "user", org, parents)
) WITHOUT ROWID;

-- Calls before this time are summed with no `policy`, and not by quarter. A database that had no calls has no row.
CREATE TABLE rollups_upgrade (time BIGINT NOT NULL);
INSERT INTO rollups_upgrade (time)
SELECT COALESCE(
    (SELECT time + 1 FROM (SELECT time FROM ledger ORDER BY id DESC LIMIT 1) AS newest WHERE time >= start),
    start + 3600000
) FROM rollups WHERE by_user = 0 AND span = 'hour' ORDER BY start DESC LIMIT 1;

-- The policy of each of those hours' last call, which margins need after `retention` has dropped the rows.
-- An id starts with its row's time, as twelve hex digits with a dash after the eighth.
CREATE TABLE policies_before_upgrade (
    time BIGINT NOT NULL,
    version TEXT NOT NULL
);
INSERT INTO policies_before_upgrade (time, version)
WITH hours AS (
    SELECT DISTINCT start, printf('%012x', start + 3600000) AS digits
    FROM rollups WHERE by_user = 0 AND span = 'hour'
), last_calls AS (
    SELECT time, detail ->> 'policy' AS version FROM hours JOIN ledger ON id = (
        SELECT id FROM ledger WHERE id < substr(digits, 1, 8) || '-' || substr(digits, 9) AND outcome <> 'adjustment'
        ORDER BY id DESC LIMIT 1
    )
)
SELECT DISTINCT time, version FROM last_calls WHERE version IS NOT NULL;
-- Where no row was left to tell, the last policy in force is the best that is known.
INSERT INTO policies_before_upgrade (time, version)
SELECT time, version FROM rollups_upgrade, policies WHERE NOT EXISTS (SELECT 1 FROM policies_before_upgrade)
ORDER BY turn DESC, version LIMIT 1;
