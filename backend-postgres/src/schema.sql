CREATE TABLE IF NOT EXISTS tenure_locks (
    name bytea PRIMARY KEY,
    version bigint NOT NULL,
    -- Times are in microseconds since 1970.
    written bigint NOT NULL,
    expires bigint NOT NULL,
    data bytea NOT NULL,
    reserved_by bigint,
    reserved_until bigint
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = off);

-- The highest version of any deleted row.
CREATE SEQUENCE IF NOT EXISTS tenure_versions;

CREATE OR REPLACE FUNCTION tenure_format() RETURNS integer LANGUAGE sql AS 'SELECT 1';

-- Reads or writes each name in turn. A null version is a read, and null data deletes. The first row of the
-- result has only the time, as `written`. Then a write that has won gives only its version.
CREATE OR REPLACE FUNCTION tenure_exchange(
    client bigint, names bytea[], expected bigint[], versions bigint[], datas bytea[],
    valid_from bigint[], valid_until bigint[], expiries bigint[], reserves bigint[], wakes text[]
) RETURNS TABLE (version bigint, written bigint, expires bigint, data text, reserved_by bigint, reserved_until bigint)
LANGUAGE plpgsql
-- The table is nearly empty when it is planned for, and then fills with dead rows.
SET enable_seqscan = off SET enable_bitmapscan = off SET lock_timeout = '3s' AS $$
DECLARE
    moment bigint := date_part('epoch', clock_timestamp()) * 1e6;
    won boolean;
    highest_deleted bigint;
    reply_size bigint := 0;
    channel text;
BEGIN
    IF pg_is_in_recovery() THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'this server is a standby';
    END IF;
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    written := moment;
    RETURN NEXT;

    FOR i IN 1 .. cardinality(names) LOOP
        won := false; version := versions[i]; written := NULL; data := NULL;
        IF version IS NULL OR moment < valid_from[i] OR moment >= valid_until[i] THEN
            NULL;
        ELSIF expected[i] IS NULL THEN
            version := greatest(version, moment);
            INSERT INTO tenure_locks VALUES (names[i], version, moment, expiries[i], datas[i])
                ON CONFLICT DO NOTHING;
            won := FOUND;
            -- Only now can no other row of this name come and go.
            IF won AND version <= pg_sequence_last_value('tenure_versions') THEN
                UPDATE tenure_locks AS l SET version = pg_sequence_last_value('tenure_versions') + 1
                    WHERE l.name = names[i] RETURNING l.version INTO version;
            END IF;
        ELSIF datas[i] IS NULL THEN
            DELETE FROM tenure_locks AS l WHERE l.name = names[i] AND l.version = expected[i]
                AND (l.reserved_by != client AND l.reserved_until > moment) IS NOT TRUE;
            won := FOUND;
            IF won THEN
                highest_deleted := greatest(highest_deleted, version);
            END IF;
        ELSE
            UPDATE tenure_locks AS l
                SET version = versions[i], written = moment, expires = expiries[i], data = datas[i],
                    reserved_by = NULL, reserved_until = NULL
                WHERE l.name = names[i] AND l.version = expected[i]
                AND (l.reserved_by != client AND l.reserved_until > moment) IS NOT TRUE;
            won := FOUND;
        END IF;

        IF NOT won THEN
            IF reserves[i] IS NOT NULL THEN
                UPDATE tenure_locks AS l SET reserved_by = client, reserved_until = moment + reserves[i]
                    WHERE l.name = names[i] AND (l.reserved_until > moment) IS NOT TRUE;
            END IF;
            SELECT l.version, l.written, l.expires, encode(l.data, 'hex'), l.reserved_by, l.reserved_until
                INTO version, written, expires, data, reserved_by, reserved_until
                FROM tenure_locks AS l WHERE l.name = names[i];
            reply_size := reply_size + coalesce(length(data), 0);
        ELSIF wakes[i] IS NOT NULL THEN
            FOREACH channel IN ARRAY string_to_array(wakes[i], ' ') LOOP
                PERFORM pg_notify(channel, encode(names[i], 'hex'));
            END LOOP;
        END IF;
        RETURN NEXT;
    END LOOP;

    -- The reply is sent before the commit, so a client that stops reading it would keep its rows locked.
    IF reply_size > 16384 THEN
        PERFORM set_config('tcp_user_timeout', '3000', true);
    END IF;

    IF highest_deleted > coalesce(pg_sequence_last_value('tenure_versions'), 0) THEN
        -- The lock keeps the sequence from going back. Rolling this block back frees it before the commit,
        -- and does not undo setval.
        BEGIN
            channel := pg_advisory_xact_lock(1952804469, 1);
            highest_deleted := setval('tenure_versions',
                greatest(highest_deleted, pg_sequence_last_value('tenure_versions')));
            RAISE no_data_found;
        EXCEPTION WHEN no_data_found THEN
        END;
    END IF;
END $$;
