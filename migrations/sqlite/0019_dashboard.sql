-- What each deployment did in each quarter of an hour. `deployment` is empty where a provider has one for the model.
-- `timed` counts the calls that it answered at the first attempt, and the columns after it are of their delays.
CREATE TABLE deployment_sums (
    start BIGINT NOT NULL,
    provider TEXT NOT NULL,
    model TEXT NOT NULL,
    deployment TEXT NOT NULL,
    calls BIGINT NOT NULL DEFAULT 0,
    failed BIGINT NOT NULL DEFAULT 0,
    rate_limits BIGINT NOT NULL DEFAULT 0,
    input_tokens BIGINT NOT NULL DEFAULT 0,
    cached_input_tokens BIGINT NOT NULL DEFAULT 0,
    passed_over BIGINT NOT NULL DEFAULT 0,
    timed BIGINT NOT NULL DEFAULT 0,
    delay_ms BIGINT NOT NULL DEFAULT 0,
    under_250_ms BIGINT NOT NULL DEFAULT 0,
    under_500_ms BIGINT NOT NULL DEFAULT 0,
    under_1000_ms BIGINT NOT NULL DEFAULT 0,
    under_2000_ms BIGINT NOT NULL DEFAULT 0,
    under_4000_ms BIGINT NOT NULL DEFAULT 0,
    under_8000_ms BIGINT NOT NULL DEFAULT 0,
    under_16000_ms BIGINT NOT NULL DEFAULT 0,
    under_32000_ms BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (start, provider, model, deployment)
) WITHOUT ROWID;
INSERT INTO deployment_sums (
    start, provider, model, deployment, calls, failed, rate_limits, input_tokens, cached_input_tokens
)
SELECT start, provider, model, '', SUM(calls), SUM(failed), SUM(provider_rate_limits), SUM(input_tokens),
    SUM(cached_input_tokens)
FROM rollups WHERE by_user = 0 AND span = 'hour' AND provider <> '' GROUP BY start, provider, model;

-- The latest alerts of each type. `body` is what a webhook gets.
CREATE TABLE recent_alerts (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, id)
);

-- A hash of each dashboard form that has been sent, so that sending it again changes nothing.
CREATE TABLE sent_forms (
    hash TEXT NOT NULL PRIMARY KEY,
    time BIGINT NOT NULL
);

-- Drafts from the dashboard's editor. `base` is the version that one was made from.
CREATE TABLE policy_drafts (
    id TEXT NOT NULL PRIMARY KEY,
    author TEXT NOT NULL,
    text TEXT NOT NULL,
    base BIGINT NOT NULL,
    -- 1 once it has been published, discarded or followed by another.
    is_closed BIGINT NOT NULL DEFAULT 0,
    -- JSON: what its replay was asked, and how far that has come.
    replay TEXT
);
