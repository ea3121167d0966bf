-- One call applies a batch of n operations. script.rs joins these files into one script, and writes
-- the value of each constant in place of its name.
--
-- KEYS[i]       the lock of operation i
-- KEYS[n + 1]   the last fence, a string          \  left out while the slot is split between two
-- KEYS[n + 2]   an index of the queues, a hash     > servers: nothing is then granted or handed over
-- KEYS[n + 3]   every lock's queue, a sorted set  /
-- KEYS[n + 4]   the witness, if this call may have to raise its count
-- ARGV[1]       a letter for each operation: see dispatch.lua
-- ARGV[2]       the server time after which this batch must grant nothing
-- ARGV[2i + 1]  its record, `tenure1:h:<token>:<client>:<label>:`, or just the head, up to <client>
-- ARGV[2i + 2]  its terms: the lease in milliseconds, then what else it needs
-- ARGV[2n + 3]  flags: `c` if replicas must confirm grants, `d` if the sender hears no messages, `g`
--               if the server must grant nothing now, so nothing is handed over
-- ARGV[2n + 4]  the witness's state, as the sender knows it: see witness.lua
-- ARGV[2n + 5]  present if the count is to be raised even when no fence is drawn
--
-- Reply: for each operation, a fence, YES, NO, LATE or AGAIN; or an array, from a waiter or a
-- report; or a string, which is that operation's error. If the count was to be raised, then follows
-- the new count, or nil if the state is another, or { an error }.
--
-- Times in microseconds and fences are texts of 16 digits, and are compared as such. Converting
-- costs as much as a command, and Lua would round them on the way back. Numbers are formatted with
-- `%.0f`, since `%d` overflows on a 32-bit server.

local call, sub = redis.call, string.sub

local kinds = ARGV[1]
local count = #kinds
local index_key = KEYS[count + 2]
local replies = { false }
local raises_count = ARGV[2 * count + 5]

local micros -- read once, if needed
local function now()
  if not micros then
    local time = call('TIME')
    micros = time[1] .. (#time[2] == 6 and time[2] or string.format('%06.0f', time[2]))
  end
  return micros
end

-- A fence is above the last one and at least the time, so it rises even if the last one is lost.
local function draw_fence(floor)
  local key, fence = KEYS[count + 1], now()
  local last = call('SET', key, fence, 'KEEPTTL', 'GET')
  raises_count = true
  if last and #last == 16 and last < fence and not (floor and floor > fence) then return fence end

  local number = math.max(fence, floor or 0, not last and 0 or last:find('^%d+$') and last + 1 or FENCE_LIMIT)
  if number >= FENCE_LIMIT then
    if last then call('SET', key, last, 'KEEPTTL') else call('DEL', key) end
    error({ err = 'the key ' .. key:gsub('\255', '\\xff') .. ' leaves no higher fence below 2^53' })
  end
  -- The key lasts until the clock has passed its fence.
  fence = string.format('%016.0f', number)
  call('SET', key, fence, 'PXAT', string.format('%.0f', number / 1000 + FENCE_TTL))
  return fence
end

local function finish()
  if raises_count and KEYS[count + 4] then
    local raised = redis.pcall('ZADD', KEYS[count + 4], 'XX', 'INCR', '1', ARGV[2 * count + 4])
    replies[count + 1] = raised and raised.err and { raised.err } or raised
  end
  return replies
end

-- What the index says of this batch, unless it is empty: `index[key]` if the lock may have waiters,
-- and `index[key .. '\255' .. head]` if the token is queued or buried. Writes keep it up to date.
-- If it cannot be read, nothing is granted, while renewals and releases go on.
local index, index_error
if index_key and call('EXISTS', index_key) == 1 then
  local fields = { false, false }
  for i = 1, count do
    fields[2 * i - 1], fields[2 * i] = KEYS[i], KEYS[i] .. '\255' .. sub(ARGV[2 * i + 1], 1, HEAD)
  end
  local values = redis.pcall('HMGET', index_key, unpack(fields))
  index, index_error = {}, values.err
  for i = 2, 2 * count, 2 do
    -- A buried token must be looked at as closely as a queue.
    if values[i - 1] or values[i] then index[fields[i - 1]] = true end
    if values[i] then index[fields[i]] = values[i] end
  end
end
