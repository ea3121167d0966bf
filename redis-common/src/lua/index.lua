-- Reads what the index says of this batch's locks and tokens, with one command.
--
-- From batch.lua: call, sub, count, index_key
-- Gives: entries, may_have_waiters, places, tombstones, index_error
--
-- The index is a hash with three kinds of entry. Each is read into a table of its own, which later
-- writes keep up to date. A token's field is `<key>\255<head>`.
--
--   field     value                 table                          meaning
--   <key>     ''                    may_have_waiters[key] = true   the lock's queue must be looked at
--   a token   its place             places[field] = the place      the token is queued
--   a token   when this may go      tombstones[field] = true       its acquires must take nothing
--
-- `entries` is the reply as it came: for each operation, its lock's entry and then its token's.
--
-- While there is no index, the tables are nil, which spares plain.lua their cost, and the file that
-- writes to one makes it. If the index cannot be read, `index_error` says why. Nothing is then granted,
-- while renewals and releases go on.

local entries, may_have_waiters, places, tombstones, index_error
if index_key and call('EXISTS', index_key) == 1 then
  local fields = { false, false }
  for i = 1, count do
    fields[2 * i - 1], fields[2 * i] = KEYS[i], KEYS[i] .. '\255' .. sub(ARGV[2 * i + 1], HEAD_SPAN)
  end
  entries = redis.pcall('HMGET', index_key, unpack(fields))
  may_have_waiters, places, tombstones, index_error = {}, {}, {}, entries.err
  for i = 1, count do
    local key, field, entry = KEYS[i], fields[2 * i], entries[2 * i]
    if entries[2 * i - 1] then may_have_waiters[key] = true end
    if entry and tonumber(entry) then tombstones[field] = true elseif entry then places[field] = entry end
  end
end
