-- Which of its provider's keys a stored id was made under, as four bytes of that key's hash.
ALTER TABLE stored_responses ADD COLUMN provider_key BIGINT;
