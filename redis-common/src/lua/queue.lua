-- Who waits. One sorted set, in lexical order, has the places of all locks.
--
-- From batch.lua: count, index_key, micros, draw_fence
-- From index.lua: may_have_waiters, places
-- From records.lua: with_state, parse_place, build_place
-- From group.lua: millis, budget, first_with, group
-- From holders.lua: admits, store
-- Gives: queues_key, tell, remove_place, hand_over, take_place

local queues_key, flags = KEYS[count + 3], ARGV[2 * count + 3]
may_have_waiters, places = may_have_waiters or {}, places or {}

-- Sends a message to the record's process. subscriber.rs reads it.
local function tell(record, kind, number, fence, key)
  local message = kind .. ' ' .. record:sub(TOKEN_SPAN) .. ' ' .. number .. ' ' .. fence .. ' ' .. key
  redis.pcall('PUBLISH', 'tenure:' .. record:sub(CLIENT_SPAN), message)
end

local function remove_place(field, place)
  redis.call('ZREM', queues_key, place)
  redis.call('HDEL', index_key, field)
  places[field] = nil
end

-- How many milliseconds until it is worth asking again without being told, if under a heartbeat.
-- Where no message would come, it polls, more slowly the longer it has waited.
local function next_chance(lock, arrival, must_poll)
  local chance = lock.kind == 'group' and group().until_first_expiry(lock) or redis.call('PTTL', lock.key) + 1
  if lock.kind ~= 'group' and chance <= 0 then chance = HEARTBEAT end -- it has no TTL
  if must_poll or lock.kind == 'foreign' then
    chance = math.min(chance, SLOWEST_POLL, 2 + math.floor((micros - arrival) / 8000))
  end
  if chance < HEARTBEAT then return math.max(chance, 0) end
end

-- Hands the lock to those whose turn it is, dropping lapsed places on the way. If anything has
-- changed, the next waiter is told when to ask again. Returns that waiter's arrival, and whether it
-- had to stop before all was done. Returns nil if nobody waits, or if an exclusive holder has just got
-- the lock, so that nobody can get in.
local function hand_over(lock, changed)
  local key, steps = lock.key, 0
  while may_have_waiters[key] do
    local place = first_with(queues_key, key .. '\255')
    if not place then
      redis.call('HDEL', index_key, key)
      may_have_waiters[key] = nil
      return nil
    end
    local arrival, lapses, attempt, lease, limit, floor, needs_replicas, record = parse_place(place)
    local left = lapses - millis
    if left > 0 and not admits(lock, limit, record:sub(TOKEN_SPAN)) then
      local chance = (changed or steps > 0) and next_chance(lock, arrival, false)
      if chance then tell(record, 'again', chance, '0', key) end
      return arrival
    end
    if steps > 0 and budget <= 0 or flags ~= '' and flags:find(GRANTS_PAUSED) then
      tell(record, 'again', '0', '0', key)
      return arrival, true
    end

    steps, budget = steps + 1, budget - (left > 0 and 4 or 1)
    remove_place(key .. '\255' .. record:sub(HEAD_SPAN), place)
    if left > 0 then
      local fence = draw_fence(floor ~= '0' and string.format('%016.0f', floor))
      -- If the waiter's process is not listening, or needs replicas to confirm, the lock is only
      -- OFFERED: it is reserved for as long as the place would have lasted, and the waiter must ask again.
      if not needs_replicas and (redis.pcall('PUBSUB', 'NUMSUB', 'tenure:' .. record:sub(CLIENT_SPAN))[2] or 0) > 0 then
        store(lock, record .. fence, limit, lease)
        tell(record, 'granted', attempt, fence, key)
        left = lease + 0
      else
        store(lock, with_state(record, OFFERED) .. fence, limit, string.format('%.0f', left))
        tell(record, 'reserved', attempt, fence, key)
      end
      -- Nobody else gets in, or needs to know, before their next heartbeat.
      if limit == 1 and left >= HEARTBEAT then return nil end
    end
  end
end

-- Takes or keeps a place, and returns the waiter's reply: { arrival, when to ask again }.
local function take_place(lock, field, arrival, terms, record)
  local key, needs_replicas = lock.key, flags ~= '' and flags:find(NEEDS_REPLICAS)
  local place = build_place(key, arrival, millis + PLACE_LIFETIME, terms, needs_replicas, record)
  if places[field] then redis.call('ZREM', queues_key, places[field]) end
  redis.call('ZADD', queues_key, '0', place)
  redis.call('PEXPIRE', queues_key, HELPER_TTL)
  redis.call('HSET', index_key, key, '', field, place)
  redis.call('PEXPIRE', index_key, HELPER_TTL)
  may_have_waiters[key], places[field] = true, place

  local chance = next_chance(lock, arrival, flags ~= '' and flags:find(NOT_SUBSCRIBED))
  -- Those further back come later, so that a short lease does not wake them all at once.
  if chance then chance = chance + STAGGER * redis.call('ZLEXCOUNT', queues_key, '[' .. key .. '\255', '(' .. place) end
  return { arrival, chance or HEARTBEAT }
end
