-- The operations that are neither an acquire nor a release. They are inside one function so that they
-- are defined only when one is needed.
--
-- From batch.lua: index_key, draw_fence
-- From index.lua: may_have_waiters
-- From records.lua: with_state, parse_holder
-- From group.lua: millis, group
-- From holders.lua: find, admits, store, remove
-- From queue.lua: queues_key, tell, hand_over
-- Gives: other_operation

-- `own` is the holder of the record's token, if it has one. OP_EXTEND gives it `new_value`, if there is one.
local function other_operation(code, lock, own, record, terms, new_value)
  local function holders()
    return lock.kind == 'group' and group().holders(lock) or { lock.value and parse_holder(lock.value, 1) or nil }
  end

  -- In milliseconds.
  local function time_left(holder) return holder.expires and holder.expires - millis or redis.call('PTTL', lock.key) end

  -- The holder goes on for at least `lease`. An offer's time was only a reservation, so that may shrink.
  local function extend(holder, lease, value)
    if not (holder and holder.holds) then return NO end
    local ttl = holder.state == OFFERED and lease + 0 or math.max(lease, time_left(holder))
    store(lock, with_state(value or holder.value, HOLDING), holder.limit, string.format('%.0f', ttl), holder)
    if holder.state == OFFERED and ttl < HEARTBEAT then pcall(hand_over, lock, true) end
    return YES
  end

  local function restore(lease, limit, fence)
    if own or not admits(lock, limit + 0, record:sub(TOKEN_SPAN)) then return extend(own, lease) end
    fence = string.format('%016.0f', fence)
    draw_fence(fence)
    store(lock, record .. fence, limit + 0, lease)
    return YES
  end

  -- If the old token does not hold the lock, this may be a repeat, and then the new one does.
  local function swap_token(lease, old_token)
    local holder = find(lock, old_token)
    if holder and holder.holds then tell(holder.value, 'revoked', '0', '0', lock.key) else holder = own end
    return extend(holder, lease, holder and record .. holder.value:sub(FENCE_SPAN))
  end

  local function force_release()
    if lock.kind == 'foreign' then return {} end
    local forced = holders()
    for _, holder in ipairs(forced) do
      tell(holder.value, 'revoked', '0', '0', lock.key)
      if code == OP_DELETE or holder.state == RESTING then
        remove(lock, holder)
      else
        local ttl = string.format('%.0f', math.max(time_left(holder), 1))
        store(lock, with_state(holder.value, REVOKED), holder.limit, ttl, holder)
      end
    end
    hand_over(lock, true)
    return forced[1] and YES or NO
  end

  -- { waiters, a foreign holder's PTTL or else nil, { label, fence, time left, limit, state } ... }
  local function inspect()
    local from, to = '[' .. lock.key .. '\255', '(' .. lock.key .. '\255\255'
    local waiters = may_have_waiters[lock.key] and redis.call('ZLEXCOUNT', queues_key, from, to)
    local report = { waiters or 0, lock.kind == 'foreign' and redis.call('PTTL', lock.key) }
    for i, holder in ipairs(holders()) do
      local label, fence = holder.value:sub(LABEL_SPAN), tonumber(holder.value:sub(FENCE_SPAN)) or 0
      report[i + 2] = { label, fence, math.max(time_left(holder), 1), holder.limit, holder.state }
    end
    return report
  end

  if code == OP_EXTEND then return extend(own, terms, new_value) end
  if code == OP_RESTORE then return restore(terms:match('^(%d+) (%d+) (%d+)$')) end
  if code == OP_SWAP_TOKEN then return swap_token(terms:match('^(%d+) (%x+)$')) end
  if code == OP_REVOKE or code == OP_DELETE then return force_release() end
  if code == OP_INSPECT then return inspect() end
  if code ~= OP_PROBE then error('unknown operation') end
  -- A write that changes nothing.
  redis.call('HDEL', index_key, '\255')
  return YES
end
