-- A lock with shared holders or permits. Its key is a sorted set in lexical order, with three members
-- for each holder. holders.lua says what a lock is, and is the usual way here.
--
-- From batch.lua: now
-- From records.lua: member_functions
-- Gives: millis, budget, first_with, group

local millis = math.floor(now() / 1000)
local budget = 256 -- steps of clearing up that one call may take, so that it never stalls the server

-- The first member of a sorted set that starts with `prefix`.
local function first_with(key, prefix)
  return redis.call('ZRANGEBYLEX', key, '[' .. prefix, '(' .. prefix .. '\255', 'LIMIT', '0', '1')[1]
end

-- Lua allocates a script's functions anew on every call, so these are defined on first use.
local self
local function group()
  if self then return self end
  self = {}
  local build_members, parse_member = member_functions()

  -- `last` is the member that expires last, if that is known. It sorts just before the first limit.
  local function expire_with_last_holder(lock, last)
    last = last or redis.call('ZREVRANGEBYLEX', lock.key, '(' .. BY_LIMIT, '-', 'LIMIT', '0', '1')[1]
    local expiry = last:sub(SORTED_NUMBER_SPAN)
    lock.kind, lock.has_key = expiry + 0 > millis and 'group' or 'free', true
    if lock.kind == 'group' then redis.call('PEXPIREAT', lock.key, expiry) end
  end

  -- The kind of a lock whose key GET has `refused`. It drops holders that have expired.
  function self.kind(key, refused)
    local reply = refused.err:find('WRONGTYPE') and redis.pcall('ZRANGE', key, '0', '0') or refused
    if reply.err and not reply.err:find('WRONGTYPE') then error(reply) end
    local first = reply[1]
    if not first or first:find(BY_EXPIRY, 1, true) ~= 1 then return 'foreign' end
    while first and budget > 0 and first:sub(SORTED_NUMBER_SPAN) + 0 <= millis do
      redis.call('ZREM', key, build_members(parse_member(first_with(key, BY_TOKEN .. first:sub(SORTED_TOKEN_SPAN)))))
      first, budget = redis.call('ZRANGE', key, '0', '0')[1], budget - 1
    end
    return first and 'group' or 'free'
  end

  function self.find(lock, token)
    local member = first_with(lock.key, BY_TOKEN .. token)
    local holder = member and parse_member(member)
    return holder and holder.expires > millis and holder
  end

  function self.holders(lock)
    local holders = {}
    for _, member in ipairs(redis.call('ZRANGEBYLEX', lock.key, '[' .. BY_TOKEN, '(' .. BY_TOKEN .. '\255')) do
      local holder = parse_member(member)
      if holder.expires > millis then holders[#holders + 1] = holder end
    end
    return holders
  end

  function self.size(lock) return redis.call('ZCARD', lock.key) / 3 end

  function self.until_first_expiry(lock)
    return redis.call('ZRANGE', lock.key, '0', '0')[1]:sub(SORTED_NUMBER_SPAN) - millis
  end

  function self.admits(lock, limit, token)
    local strictest = first_with(lock.key, BY_LIMIT):sub(SORTED_NUMBER_SPAN) + 0
    return self.size(lock) < math.min(limit, strictest) and not first_with(lock.key, BY_TOKEN .. token)
  end

  function self.store(lock, value, limit, ttl, old)
    local new_expiry, new_token, new_limit = build_members({ value = value, limit = limit, expires = millis + ttl })
    local old_expiry, old_token, old_limit
    if old then
      old_expiry, old_token, old_limit = build_members(old)
      redis.call('ZREM', lock.key, old_expiry, old_token)
    elseif lock.kind == 'free' and lock.has_key then
      redis.call('DEL', lock.key)
    end
    redis.call('ZADD', lock.key, '0', new_expiry, '0', new_token, '0', new_limit)
    if old and old_limit ~= new_limit then redis.call('ZREM', lock.key, old_limit) end
    expire_with_last_holder(lock, lock.kind == 'free' and new_expiry)
  end

  -- Removes a holder that is not the only one.
  function self.remove(lock, holder)
    redis.call('ZREM', lock.key, build_members(holder))
    expire_with_last_holder(lock)
  end

  return self
end
