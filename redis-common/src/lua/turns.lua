-- Acquiring and releasing, in full.

-- Gives a holder a new state and, from `value`, the rest. It lasts `ttl` milliseconds from now, or with
-- `at_least`, no less than it would have. An offer's time was only a reservation, so it never counts.
local function restate(lock, holder, state, value, ttl, at_least)
  local confirms = at_least and sub(holder.value, 9, 9) == OFFERED
  if at_least and not confirms then
    ttl = math.max(ttl, holder.expires and holder.expires - millis or call('PTTL', lock.key))
  end
  store(lock, 'tenure1:' .. state .. sub(value, 10), holder.limit, format('%.0f', ttl), holder)
  if confirms and ttl < HEARTBEAT then pcall(pass_on, lock, true) end
end

local function acquire(lock, token, record, terms, waits, field, position)
  local lease, limit, floor, arrival, is_first_request = terms, 1, false, 0, not terms:find(' ', 1, true)
  if is_first_request then
    terms = '1 ' .. lease .. ' 1 0'
  else
    terms, lease, limit, floor, arrival = terms:match('^(%d+ (%d+) (%d+) (%d+)) (%d+)$')
    limit, floor, arrival = limit + 0, floor ~= '0' and format('%016.0f', floor), arrival + 0
  end

  local holder, state = find(lock, token)
  local holds, first, unfinished = state == HOLDING or state == OFFERED, nil, false
  if state == REVOKED then remove(lock, holder) end
  if index[lock.key] and not holds and not (is_first_request and lock.kind == 'single') then
    first, unfinished = pass_on(lock, false)
    holder, state = find(lock, token)
    holds = state == HOLDING or state == OFFERED
  end

  if holds then
    local fence = sub(holder.value, -16)
    if floor and floor > fence then
      draw_fence(floor)
      fence = floor
    end
    restate(lock, holder, HOLDING, sub(holder.value, 1, -17) .. fence, lease + 0, true)
    return fence + 0
  end
  if unfinished then return AGAIN end

  if index[field] then arrival = index[field]:match('\255(%d+)') + 0 end
  local is_next = not first or waits and arrival > 0 and arrival < first + 0
  if is_next and admits(lock, limit, token) then
    local fence = draw_fence(floor)
    store(lock, record .. fence, limit, lease)
    return fence + 0
  end
  if not waits then return NO end
  -- A batch takes more microseconds than it has operations, so arrivals keep their order.
  return take_place(lock, field, arrival > 0 and arrival or micros + position, terms, record)
end

-- With `rest`, the lock stays taken for that long.
local function release(lock, token, field, rest, buries)
  local holder, state = find(lock, token)
  local holds = state == HOLDING or state == OFFERED
  if holds and rest then
    restate(lock, holder, RESTING, holder.value, rest)
  elseif holder and state ~= RESTING then
    remove(lock, holder)
  end
  -- The release counts whatever is wrong with the helper keys. Waiters hear of that when they ask.
  if index[field] and not tonumber(index[field]) then pcall(remove_place, field, index[field]) end
  if buries and index_key then
    index[field] = format('%.0f', millis + BURIAL)
    -- A full server may refuse.
    redis.pcall('HSET', index_key, field, index[field])
    call('PEXPIRE', index_key, HELPER_TTL)
  end
  pcall(pass_on, lock, true)
  return holds and YES or NO
end
