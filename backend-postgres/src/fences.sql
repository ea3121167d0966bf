CREATE TABLE IF NOT EXISTS tenure_fences (name bytea PRIMARY KEY, fence bigint NOT NULL);
