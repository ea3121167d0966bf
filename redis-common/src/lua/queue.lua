-- Who waits. One sorted set, in lexical order, has the places of all locks:
--
--   <key>\255<arrival> <lapses> <attempt> <lease> <limit> <floor> <c or -> <record>
--
-- No key has the byte 255, so each lock's places are together and in order of arrival. The index,
-- a hash, has three kinds of field:
--
--   <key>            ''                      the lock may have waiters
--   <key>\255<head>  the place               the token is queued
--   <key>\255<head>  when this is forgotten  the token is buried: its acquires take nothing
--
-- A message goes to the channel `tenure:<client>` and is `<kind> <token> <number> <fence> <key>`.

local queues_key = KEYS[count + 3]
local flags = ARGV[2 * count + 3]
index = index or {}

local function tell(record, kind, number, fence, key)
  local message = kind .. ' ' .. sub(record, 11, 42) .. ' ' .. number .. ' ' .. fence .. ' ' .. key
  redis.pcall('PUBLISH', 'tenure:' .. sub(record, 44, 59), message)
end

local function remove_place(field, place)
  call('ZREM', queues_key, place)
  call('HDEL', index_key, field)
  index[field] = nil
end

-- How many milliseconds until it is worth asking again without being told, if under a heartbeat.
-- Where no message would come, it polls, more slowly the longer it has waited.
local function next_chance(lock, arrival, is_deaf)
  local chance = lock.kind == 'group' and group().first_expiry(lock) or call('PTTL', lock.key) + 1
  if lock.kind ~= 'group' and chance <= 0 then chance = HEARTBEAT end -- it has no TTL
  if is_deaf or lock.kind == 'foreign' then
    chance = math.min(chance, SLOWEST_POLL, 2 + math.floor((micros - arrival) / 8000))
  end
  if chance < HEARTBEAT then return math.max(chance, 0) end
end

-- Hands the lock to those whose turn it is, dropping lapsed places on the way. If anything has
-- changed, the next waiter is told when to ask again. Returns that waiter's arrival, and whether it
-- had to stop before all was done.
local function pass_on(lock, changed)
  local key = lock.key
  local lane, steps = key .. '\255', 0
  while index[key] do
    local place = first_with(queues_key, lane)
    if not place then
      call('HDEL', index_key, key)
      index[key] = nil
      return nil
    end
    local arrival, lapses, attempt, lease, limit, floor, mark, rest =
      place:match('^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (.) ()', #lane + 1)
    local record, left = sub(place, rest), lapses - millis
    limit = limit == '1' and 1 or limit + 0
    if left > 0 and not admits(lock, limit, sub(record, 11, 42)) then
      local chance = (changed or steps > 0) and next_chance(lock, arrival, false)
      if chance then tell(record, 'again', chance, '0', key) end
      return arrival
    end
    if steps > 0 and budget <= 0 or flags:find('g') then
      tell(record, 'again', '0', '0', key)
      return arrival, true
    end

    steps, budget = steps + 1, budget - (left > 0 and 4 or 1)
    remove_place(lane .. sub(record, 1, HEAD), place)
    if left > 0 then
      local fence = draw_fence(floor ~= '0' and format('%016.0f', floor))
      -- If the heir's process is not listening, or needs replicas to confirm, the lock is only kept
      -- for as long as its place would have been.
      if mark == '-' and (redis.pcall('PUBSUB', 'NUMSUB', 'tenure:' .. sub(record, 44, 59))[2] or 0) > 0 then
        store(lock, record .. fence, limit, lease)
        tell(record, 'granted', attempt, fence, key)
        left = lease + 0
      else
        store(lock, 'tenure1:' .. OFFERED .. sub(record, 10) .. fence, limit, format('%.0f', left))
        tell(record, 'reserved', attempt, fence, key)
      end
      -- Nobody else gets in, or needs to know, before their next heartbeat.
      if limit == 1 and left >= HEARTBEAT then return nil end
    end
  end
end

-- Takes or keeps a place, and returns the waiter's reply: { arrival, when to ask again }.
local function take_place(lock, field, arrival, terms, record)
  local key = lock.key
  local mark = flags:find('c') and ' c ' or ' - '
  local place = key .. format('\255%016.0f %.0f ', arrival, millis + PLACE_LIFETIME) .. terms .. mark .. record
  if index[field] then call('ZREM', queues_key, index[field]) end
  call('ZADD', queues_key, '0', place)
  call('PEXPIRE', queues_key, HELPER_TTL)
  call('HSET', index_key, key, '', field, place)
  call('PEXPIRE', index_key, HELPER_TTL)
  index[key], index[field] = true, place

  local chance = next_chance(lock, arrival, flags:find('d'))
  -- Those further back come later, so that a short lease does not wake a herd.
  if chance then chance = chance + STAGGER * call('ZLEXCOUNT', queues_key, '[' .. key .. '\255', '(' .. place) end
  return { arrival, chance or HEARTBEAT }
end
