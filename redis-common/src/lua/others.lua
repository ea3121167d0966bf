-- The operations that are neither an acquire nor a release. They are defined only when one is needed.

local function other_operation(kind, lock, token, record, terms)
  local function holding(wanted)
    local holder, state = find(lock, wanted)
    return (state == HOLDING or state == OFFERED) and holder
  end

  local function holders()
    return lock.kind == 'group' and group().holders(lock) or { lock.kind == 'single' and lock or nil }
  end

  local function extend(lease)
    local holder = holding(token)
    if holder then restate(lock, holder, HOLDING, holder.value, lease + 0, true) end
    return holder and YES or NO
  end

  local function restore()
    local lease, limit, fence = terms:match('^(%d+) (%d+) (%d+)$')
    if find(lock, token) or not admits(lock, limit + 0, token) then return extend(lease) end
    fence = format('%016.0f', fence)
    draw_fence(fence)
    store(lock, record .. fence, limit + 0, lease)
    return YES
  end

  local function swap_token()
    local lease, old_token = terms:match('^(%d+) (%x+)$')
    local holder = holding(old_token)
    if holder then tell(holder.value, 'revoked', '0', '0', lock.key) end
    holder = holder or holding(token)
    if holder then restate(lock, holder, HOLDING, record .. sub(holder.value, -16), lease + 0, true) end
    return holder and YES or NO
  end

  local function force_release()
    if lock.kind == 'foreign' then return {} end
    local forced = holders()
    for _, holder in ipairs(forced) do
      tell(holder.value, 'revoked', '0', '0', lock.key)
      if kind == 'F' or sub(holder.value, 9, 9) == RESTING then
        remove(lock, holder)
      else
        local left = holder.expires and holder.expires - millis or call('PTTL', lock.key)
        restate(lock, holder, REVOKED, holder.value, math.max(left, 1))
      end
    end
    pass_on(lock, true)
    return forced[1] and YES or NO
  end

  -- { waiters, a foreign holder's PTTL or else nil, { label, fence, time left, limit, state } ... }
  local function inspect()
    local lane, ttl = lock.key .. '\255', call('PTTL', lock.key)
    local waiters = index[lock.key] and call('ZLEXCOUNT', queues_key, '[' .. lane, '(' .. lane .. '\255') or 0
    local report = { waiters, lock.kind == 'foreign' and ttl }
    for i, holder in ipairs(holders()) do
      local value, left = holder.value, holder.expires and holder.expires - millis or math.max(ttl, 1)
      report[i + 2] = { sub(value, 61, -18), tonumber(sub(value, -16)) or 0, left, holder.limit, sub(value, 9, 9) }
    end
    return report
  end

  if kind == 'e' then return extend(terms) end
  if kind == 'b' then return restore() end
  if kind == 's' then return swap_token() end
  if kind == 'f' or kind == 'F' then return force_release() end
  if kind == 'i' then return inspect() end
  -- The probe: a write that changes nothing.
  call('HDEL', index_key, '\255')
  return YES
end
