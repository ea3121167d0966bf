-- Releasing, in the cases that plain.lua leaves.
--
-- From batch.lua: index_key
-- From index.lua: places, tombstones
-- From records.lua: with_state
-- From group.lua: millis
-- From holders.lua: store, remove
-- From queue.lua: remove_place, hand_over
-- Gives: release

tombstones = tombstones or {}

-- `holder` is the token's, if it has one. Unless `rest` is empty, the lock stays taken for that many
-- milliseconds.
local function release(lock, holder, field, rest, leaves_tombstone)
  if holder and holder.holds and rest ~= '' then
    store(lock, with_state(holder.value, RESTING), holder.limit, rest, holder)
  elseif holder and holder.state ~= RESTING then
    remove(lock, holder)
  end
  -- The release counts whatever is wrong with the helper keys. Waiters hear of that when they ask.
  if places[field] then pcall(remove_place, field, places[field]) end
  if leaves_tombstone and index_key then
    tombstones[field] = true
    -- A full server may refuse.
    redis.pcall('HSET', index_key, field, string.format('%.0f', millis + TOMBSTONE_LIFETIME))
    redis.call('PEXPIRE', index_key, HELPER_TTL)
  end
  pcall(hand_over, lock, true)
  return holder and holder.holds and YES or NO
end
