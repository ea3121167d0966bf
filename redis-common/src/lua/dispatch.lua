-- Applies the operations that plain.lua left, each apart from the others' errors.
--
--   letter  operation              terms                               reply
--   t, w    try, wait: exclusive   lease                               as T, W
--   T       try                    attempt lease limit floor arrival   fence or NO
--   W       wait                   the same; arrival is 0 if unknown   fence or { arrival, ask again }
--   e       extend                 lease                               YES or NO
--   b       put back               lease limit fence                   YES or NO
--   r, R    release                -                                   YES or NO
--   h, H    hold on                how long                            YES or NO
--   s       swap token             lease old-token                     YES or NO
--   f, F    revoke, delete         -                                   YES or NO; { } if foreign
--   i       inspect                -                                   see others.lua
--   p       probe: can we write?   -                                   YES
--
-- R and H also bury the token. Those that may grant can answer LATE, and acquires can answer AGAIN:
-- the budget ran out, so send it once more.

local function apply(i)
  local kind, key, record, terms = sub(kinds, i, i), KEYS[i], ARGV[2 * i + 1], ARGV[2 * i + 2]
  local token, field = sub(record, 11, 42), key .. '\255' .. sub(record, 1, HEAD)
  local waits = kind == 'w' or kind == 'W'
  local acquires = waits or kind == 't' or kind == 'T'
  if acquires or kind == 's' or kind == 'b' then
    if micros > ARGV[2] or index[field] and tonumber(index[field]) then return LATE end
    if index_error then error({ err = index_error }) end
  end

  local lock = load_lock(key)
  local reply
  if acquires then
    reply = acquire(lock, token, record, terms, waits, field, i)
  elseif kind == 'r' or kind == 'R' then
    reply = release(lock, token, field, nil, kind == 'R')
  elseif kind == 'h' or kind == 'H' then
    reply = release(lock, token, field, terms + 0, kind == 'H')
  else
    reply = other_operation(kind, lock, token, record, terms)
  end
  if lock.doomed then call('DEL', key) end
  return reply
end

-- The server does not say which key had the wrong type, so each helper key is read to find out.
local function explain(failure)
  local message = tostring(type(failure) == 'table' and failure.err or failure)
  if index_key and message:find('WRONGTYPE') then
    for i, read in ipairs({ { 'GET' }, { 'HMGET', '' }, { 'ZCARD' } }) do
      local reply = redis.pcall(read[1], KEYS[count + i], unpack(read, 2))
      if type(reply) == 'table' and reply.err then
        return 'the key ' .. KEYS[count + i]:gsub('\255', '\\xff') .. ': ' .. reply.err
      end
    end
  end
  return message
end

local has_queued, has_heartbeat = false, false
for i = 1, count do
  if not replies[i] then
    local succeeded, reply = pcall(apply, i)
    replies[i] = succeeded and reply or explain(reply)
    local kind = sub(kinds, i, i)
    has_queued = has_queued or (kind == 'w' or kind == 'W') and type(replies[i]) == 'table'
    has_heartbeat = has_heartbeat or has_queued and kind == 'W'
  end
end

-- Waiters keep the helper keys alive, so now and then they also remove a few entries that others have
-- abandoned, and go on while many are.
local is_sweeping = has_heartbeat or has_queued and micros % 32 == 0
while is_sweeping and budget > 0 do
  local sample, swept = redis.pcall('HRANDFIELD', index_key, '8', 'WITHVALUES'), 0
  for i = 1, #sample, 2 do
    local field, value = sample[i], sample[i + 1]
    local lapses = tonumber(value) or tonumber(value:match('\255%d+ (%d+)'))
    if lapses and lapses <= millis or not lapses and not first_with(queues_key, field .. '\255') then
      pcall(remove_place, field, value)
      swept = swept + 1
    end
  end
  is_sweeping, budget = swept >= 2, budget - 8
end
return finish()
