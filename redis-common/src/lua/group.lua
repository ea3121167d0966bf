-- A lock with shared holders or permits. Its key is a sorted set in lexical order, with three
-- members for each holder, so that every question is one lookup:
--
--   tenure1:e<expiry><token>                 who expires first and last
--   tenure1:l<limit><token>                  the strictest limit
--   tenure1:t<token><expiry><limit><value>   the holder itself
--
-- holders.lua says what a lock, a holder and a value are.

local format = string.format
local millis = sub(now(), 1, 13) + 0
local budget = 256 -- steps of clearing up that one call may take, so that it never stalls the server

local function first_with(key, prefix)
  return call('ZRANGEBYLEX', key, '[' .. prefix, '(' .. prefix .. '\255', 'LIMIT', '0', '1')[1]
end

-- Lua defines a script's functions anew on every call, so these are defined on first use.
local group_functions
local function group()
  if group_functions then return group_functions end

  local function parse(member)
    return { expires = sub(member, 42, 54) + 0, limit = sub(member, 55, 64) + 0, value = sub(member, 65) }
  end

  local function members(holder)
    local token = sub(holder.value, 11, 42)
    local expires, limit = format('%013.0f', holder.expires), format('%010.0f', holder.limit)
    return 'tenure1:e' .. expires .. token,
      'tenure1:t' .. token .. expires .. limit .. holder.value,
      'tenure1:l' .. limit .. token
  end

  local function expire_with_last_holder(lock)
    local last = sub(call('ZREVRANGEBYLEX', lock.key, '(tenure1:f', '[tenure1:e', 'LIMIT', '0', '1')[1], 10, 22)
    if last + 0 > millis then
      call('PEXPIREAT', lock.key, last)
    else
      lock.kind, lock.doomed = 'free', true
    end
  end

  local self = {}
  group_functions = self

  -- The kind of a lock whose key GET has `refused`. It drops holders that have expired.
  function self.kind(key, refused)
    local reply = refused.err:find('WRONGTYPE') and redis.pcall('ZRANGE', key, '0', '0') or refused
    if reply.err and not reply.err:find('WRONGTYPE') then error(reply) end
    local first = reply[1]
    if not first or sub(first, 1, 9) ~= 'tenure1:e' then return 'foreign' end
    while first and budget > 0 and sub(first, 10, 22) + 0 <= millis do
      call('ZREM', key, members(parse(first_with(key, 'tenure1:t' .. sub(first, 23)))))
      first, budget = call('ZRANGE', key, '0', '0')[1], budget - 1
    end
    return first and 'group' or 'free'
  end

  function self.find(lock, token)
    local member = first_with(lock.key, 'tenure1:t' .. token)
    local holder = member and parse(member)
    if holder and holder.expires > millis then return holder end
  end

  function self.holders(lock)
    local holders = {}
    for _, member in ipairs(call('ZRANGEBYLEX', lock.key, '[tenure1:t', '(tenure1:u')) do
      local holder = parse(member)
      if holder.expires > millis then holders[#holders + 1] = holder end
    end
    return holders
  end

  function self.first_expiry(lock)
    return sub(call('ZRANGE', lock.key, '0', '0')[1], 10, 22) - millis
  end

  function self.admits(lock, limit, token)
    local strictest = sub(first_with(lock.key, 'tenure1:l'), 10, 19) + 0
    return call('ZCARD', lock.key) / 3 < math.min(limit, strictest)
      and not first_with(lock.key, 'tenure1:t' .. token)
  end

  function self.store(lock, value, limit, ttl, old)
    local key, expires = lock.key, millis + ttl
    local by_expiry, by_token, by_limit = members({ value = value, limit = limit, expires = expires })
    local old_by_expiry, old_by_token, old_by_limit
    if old then
      old_by_expiry, old_by_token, old_by_limit = members(old)
      call('ZREM', key, old_by_expiry, old_by_token)
    elseif lock.doomed then
      call('DEL', key)
    end
    call('ZADD', key, '0', by_expiry, '0', by_token, '0', by_limit)
    if old and old_by_limit ~= by_limit then call('ZREM', key, old_by_limit) end
    if lock.kind == 'free' then
      lock.kind, lock.doomed = 'group', false
      call('PEXPIREAT', key, sub(by_expiry, 10, 22))
    else
      expire_with_last_holder(lock)
    end
  end

  function self.remove(lock, holder)
    if call('ZCARD', lock.key) > 3 then
      call('ZREM', lock.key, members(holder))
      expire_with_last_holder(lock)
    else
      lock.kind, lock.doomed = 'free', true
    end
  end

  return self
end
