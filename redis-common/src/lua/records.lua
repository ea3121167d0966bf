-- How holders, places and the members of a group are stored. Other versions of tenure read and write
-- the same bytes, so a change here needs a new format version.
--
-- Gives: with_state, parse_holder, build_place, parse_place, member_functions
--
-- Lua defines each function anew on every call, which adds nearly 1% to a hand-off. So a file that needs
-- only one part of a record takes it by name, as in `record:sub(TOKEN_SPAN)`: see script/constants.rs.

-- A holder's value is a record and a fence. A request brings the record, as HOLDING, or just its head.
--
--   tenure1:<state>:<token>:<client>:<label>:<fence>
--   |-------- head -------|
--   |--------------- record ----------------|
--
--   HOLDING   it has the lock
--   OFFERED   the lock is kept for it, a waiter that has yet to confirm
--   RESTING   it has released the lock, and is waiting out its min_hold
--   REVOKED   it was forced out, and the lock stays taken until it releases or expires

local function with_state(record, state) return (record:gsub('^(tenure1:).', '%1' .. state)) end

-- Only a holder in a group `expires`, at a time in milliseconds. Any other lasts as long as its key.
local function parse_holder(value, limit, expires)
  local state = value:sub(STATE_SPAN)
  local holds = state == HOLDING or state == OFFERED
  return { value = value, state = state, holds = holds, limit = limit, expires = expires }
end

-- A waiter's place. No key has the byte 255, so each lock's places sort together, in order of arrival.
--
--   <key>\255<arrival> <lapses> <attempt> <lease> <limit> <floor> <NEEDS_REPLICAS or -> <record>
--                               |------------ terms ------------|
--
-- It arrived at a time in microseconds, and lapses at one in milliseconds.

local function build_place(key, arrival, lapses, terms, needs_replicas, record)
  -- Each time is written in two parts that fit `%d` on any server, which is faster than one `%.0f`.
  local times = string.format('\255%07d%09d %d%09d ', arrival / 1e9, arrival % 1e9, lapses / 1e9, lapses % 1e9)
  return key .. times .. terms .. ' ' .. (needs_replicas and NEEDS_REPLICAS or '-') .. ' ' .. record
end

-- Returns its parts in order, or nothing if the text is no place. The numbers are texts, but for the limit.
local function parse_place(place)
  local arrival, lapses, attempt, lease, limit, floor, mark, record_start =
    place:match('^\255(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (.) ()', (place:find('\255', 1, true)))
  if not arrival then return end
  return arrival, lapses, attempt, lease, limit == '1' and 1 or limit + 0, floor, mark ~= '-', place:sub(record_start)
end

-- A group has three members for each holder, so that every question is one lookup:
--
--   <BY_EXPIRY><expiry><token>                 who expires first and last
--   <BY_TOKEN><token><expiry><limit><value>    the holder itself
--   <BY_LIMIT><limit><token>                   the strictest limit
--
-- Most calls meet no group, so the two functions for its members are only defined on demand.
local function member_functions()
  local function build_members(holder)
    local value, token = holder.value, holder.value:sub(TOKEN_SPAN)
    local expires, limit = string.format('%013.0f', holder.expires), string.format('%010.0f', holder.limit)
    return BY_EXPIRY .. expires .. token, BY_TOKEN .. token .. expires .. limit .. value, BY_LIMIT .. limit .. token
  end

  local function parse_member(by_token)
    local limit, expires = by_token:sub(HOLDER_LIMIT_SPAN) + 0, by_token:sub(HOLDER_EXPIRY_SPAN) + 0
    return parse_holder(by_token:sub(HOLDER_VALUE_SPAN), limit, expires)
  end

  return build_members, parse_member
end
