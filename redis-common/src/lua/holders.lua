-- Who holds a lock. All of it is in the lock's own key, which expires with its last holder.
--
-- From records.lua: parse_holder
-- From group.lua: group
-- Gives: load_lock, find, admits, store, remove
--
-- A holder is what `parse_holder` returns. A lock is { key, kind, has_key, value }, and its kind is:
--
--   free      nobody holds it. If it still `has_key`, dispatch.lua deletes that after the operation,
--             since the next holder may simply overwrite it
--   single    an exclusive lock: the key is a string, the `value` of its one holder
--   group     shared holders or permits: see group.lua
--   foreign   the key holds anything else, and is never written to

local function load_lock(key)
  local value, kind = redis.pcall('GET', key), 'free'
  if type(value) == 'string' then
    kind = #value >= SHORTEST_VALUE and value:find('^tenure1:') and 'single' or 'foreign'
  elseif value then
    kind = group().kind(key, value)
  end
  return { key = key, kind = kind, has_key = kind ~= 'free', value = kind == 'single' and value }
end

-- The token's holder, in any state, if it has one.
local function find(lock, token)
  if lock.kind == 'group' then return group().find(lock, token) end
  return lock.kind == 'single' and lock.value:sub(TOKEN_SPAN) == token and parse_holder(lock.value, 1)
end

local function admits(lock, limit, token)
  return lock.kind == 'free' or lock.kind == 'group' and limit > 1 and group().admits(lock, limit, token)
end

-- Adds a holder for `ttl` milliseconds, a text, or puts it in the place of `old`. A replacement starts
-- with a command that a full server accepts, which makes it accept the rest, and never empties the key.
local function store(lock, value, limit, ttl, old)
  if limit > 1 then return group().store(lock, value, limit, ttl, old) end
  if old then redis.call('PEXPIRE', lock.key, ttl) end
  redis.call('SET', lock.key, value, 'PX', ttl)
  lock.kind, lock.has_key, lock.value = 'single', true, value
end

local function remove(lock, holder)
  if lock.kind == 'group' and group().size(lock) > 1 then group().remove(lock, holder) else lock.kind = 'free' end
end
