-- On an org only: the org above it.
ALTER TABLE subjects ADD COLUMN parent TEXT;
CREATE INDEX subjects_by_parent ON subjects (parent) WHERE parent IS NOT NULL;

-- When what was left of a grant was taken back, and the number of that change.
ALTER TABLE grants ADD COLUMN revoked_at BIGINT;
ALTER TABLE grants ADD COLUMN revoking_change BIGINT;
-- 1 if nothing was known of the user or org before this grant.
ALTER TABLE grants ADD COLUMN was_unseen BIGINT NOT NULL DEFAULT 0;

-- What plans' markups added to `amount`, which together are the price.
ALTER TABLE totals ADD COLUMN markup BIGINT NOT NULL DEFAULT 0;
