-- The labels that migration 0015 added join the key.
DROP INDEX rollups_key;
CREATE UNIQUE INDEX rollups_key ON rollups (
    by_user, span, start, "user", plan, org, key, md5(tags), task, model, provider, outcome, usage_source, limit_name,
    steps, model_asked, policy, md5(parents)
);
