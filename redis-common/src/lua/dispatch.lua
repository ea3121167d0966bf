-- Applies the operations that plain.lua left, each apart from the others' errors, and ends the script.
--
-- From batch.lua: codes, count, index_key, replies, micros, finish
-- From index.lua: tombstones, index_error
-- From records.lua: parse_place
-- From group.lua: millis, budget, first_with
-- From holders.lua: load_lock, find
-- From queue.lua: queues_key, remove_place
-- From others.lua: other_operation
-- From acquire.lua: acquire
-- From release.lua: release
--
--   code                       terms                               reply
--   OP_TRY                     attempt lease limit floor arrival   fence or NO
--   OP_WAIT                    the same; arrival is 0 if unknown   fence or { arrival, ask again }
--   OP_PLAIN_TRY               lease, short for `1 lease 1 0 0`    as OP_TRY
--   OP_PLAIN_WAIT              the same                            as OP_WAIT
--   OP_EXTEND                  lease                               YES or NO
--   OP_RESTORE                 lease limit fence                   YES or NO
--   OP_RELEASE                 none, or how long it stays taken    YES or NO
--   OP_RELEASE_AND_TOMBSTONE   the same                            YES or NO
--   OP_SWAP_TOKEN              lease old-token                     YES or NO
--   OP_REVOKE, OP_DELETE       none                                YES or NO; { } if foreign
--   OP_INSPECT                 none                                see others.lua
--   OP_PROBE                   none                                YES, if the server takes writes
--
-- Leases are in milliseconds. Operations that may grant can also answer LATE, and acquires AGAIN.

local function apply(i, code, waits)
  local key, record, terms, not_after = KEYS[i], ARGV[2 * i + 1], ARGV[2 * i + 2], ARGV[2]
  local token, field = record:sub(TOKEN_SPAN), key .. '\255' .. record:sub(HEAD_SPAN)
  local acquires = waits or code == OP_PLAIN_TRY or code == OP_TRY
  if acquires or code == OP_SWAP_TOKEN or code == OP_RESTORE then
    if micros > not_after or tombstones[field] then return LATE end
    if index_error then error({ err = index_error }) end
  end

  local lock = load_lock(key)
  local holder = find(lock, token)
  local reply
  if acquires then
    reply = acquire(lock, holder, token, record, terms, waits, field, i)
  elseif code == OP_RELEASE or code == OP_RELEASE_AND_TOMBSTONE then
    reply = release(lock, holder, field, terms, code == OP_RELEASE_AND_TOMBSTONE)
  else
    reply = other_operation(code, lock, holder, record, terms)
  end
  if lock.kind == 'free' and lock.has_key then redis.call('DEL', key) end
  return reply
end

-- The server does not say which key had the wrong type, so each helper key is read to find out.
local function explain(failure)
  local message = tostring(type(failure) == 'table' and failure.err or failure)
  if not (index_key and message:find('WRONGTYPE')) then return message end
  for i, read in ipairs({ { 'GET' }, { 'HMGET', '' }, { 'ZCARD' } }) do
    local reply = redis.pcall(read[1], KEYS[count + i], unpack(read, 2))
    if type(reply) == 'table' and reply.err then
      return 'the key ' .. KEYS[count + i]:gsub('\255', '\\xff') .. ': ' .. reply.err
    end
  end
  return message
end

local is_sweeping = false
for i = 1, count do
  if not replies[i] then
    local code = count == 1 and codes or codes:sub(i, i)
    local waits = code == OP_PLAIN_WAIT or code == OP_WAIT
    local succeeded, reply = pcall(apply, i, code, waits)
    replies[i] = succeeded and reply or explain(reply)
    if waits and type(replies[i]) == 'table' and (code == OP_WAIT or millis % 32 == 0) then is_sweeping = true end
  end
end

-- Waiters keep the helper keys alive, so now and then they also remove a few entries that others have
-- abandoned, and go on while many are. A tombstone or a place lapses, and a lock's own entry goes
-- when its queue is empty.
while is_sweeping and budget > 0 do
  local sample, swept = redis.pcall('HRANDFIELD', index_key, '8', 'WITHVALUES'), 0
  for i = 1, #sample, 2 do
    local field, entry = sample[i], sample[i + 1]
    local lapses = tonumber(entry) or tonumber(select(2, parse_place(entry)) or '')
    if lapses and lapses <= millis or not lapses and not first_with(queues_key, field .. '\255') then
      pcall(remove_place, field, entry)
      swept = swept + 1
    end
  end
  is_sweeping, budget = swept >= 2, budget - 8
end
return finish(count == 1 and type(replies[1]) == 'number' and string.format('%.0f', replies[1]))
