-- Compares a primary's witness with what the caller knows of it, and starts the grace or the pause if
-- one is due. It is a script of its own, which takes nothing from the other files, and witness.rs is
-- the other side of it.
--
-- KEYS[1]   the witness, a sorted set with two members:
--
--   member                                     score
--   <born> <since> <base> <pause ends> <run>   the count, which rises with grants and renewals
--   confirmed                                  the highest count known to be on every replica
--
--   born        when the key was made, which tells it from any other
--   since       from when this run of the server has had it, or else when it was found to have lost data
--   base        the count at that time
--   pause ends  nothing is granted before this
--   run         the server's run_id, or - if that is unknown
--
-- The first member is the state. Times are the server's, in microseconds.
--
-- ARGV[1], [2]   the count and the state that the caller knows; the state is empty if it knows none
-- ARGV[3]        when it last saw them
-- ARGV[4], [5]   the caller's pause, and the run that it is connected to
-- ARGV[6]        present on a connection's first call
--
-- Reply: { count, confirmed, state }

local key, known_count, known_state, seen = KEYS[1], ARGV[1] + 0, ARGV[2], ARGV[3] + 0
local pause, run, is_first_call = ARGV[4] + 0, ARGV[5], ARGV[6]
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local function parse(state)
  local born, since, base, pause_ends, last_run = state:match('^(%d+) (%d+) (%d+) (%d+) (%S+)$')
  return born and { born = born + 0, since = since + 0, base = base + 0, pause_ends = pause_ends + 0, run = last_run }
end

local stored, count, confirmed, old_state = redis.call('ZRANGE', key, '0', '2', 'WITHSCORES'), 0, 0, nil
for i = 1, #stored, 2 do
  local member, score = stored[i], stored[i + 1] + 0
  if member == 'confirmed' then confirmed = score else old_state, count = member, score end
end
local witness = { born = now, since = now, base = 0, pause_ends = 0, run = run }
if #stored > 0 then witness = #stored == 4 and old_state and parse(old_state) end
if not witness then return redis.error_reply('ERR it holds something else') end

-- If the clock has gone back, the grace starts again and the pause keeps its length.
local has_restarted = is_first_call and (run ~= witness.run and run ~= '-' or witness.since > now)
if has_restarted and witness.since > now then
  witness.pause_ends = math.max(witness.pause_ends - witness.since + now, 0)
end

local known, has_forgotten = parse(known_state), false
if known then
  -- After a restart others raise the count again, so what survived it is judged by the base.
  local survived = witness.since > known.since and witness.base or count
  has_forgotten = witness.born ~= known.born or survived < known_count
  seen = math.max(seen, known.since)
  -- A pause that was lost in a failover is recorded again, for no longer than it had left.
  local left = math.min(known.pause_ends - seen, pause)
  witness.pause_ends = math.max(witness.pause_ends, math.min(known.pause_ends, now + left))
end

-- The pause counts from `since`, so that a process which comes late does not start it again. That
-- time is no good if the caller saw the lost data after it.
if has_restarted or has_forgotten and witness.since <= seen then
  witness.since, witness.base, witness.run = now, count, run
end
if has_forgotten then witness.pause_ends = math.max(witness.pause_ends, witness.since + pause) end

local state = string.format('%.0f %.0f %.0f %.0f ', witness.born, witness.since, witness.base, witness.pause_ends)
state = state .. witness.run
local confirms_more = not has_forgotten and confirmed < known_count and known_count <= count
if confirms_more then confirmed = known_count end
if state ~= old_state then
  -- After a ZREM, even of nothing, a full server takes the write. The old state goes last, so that a
  -- user who is denied one of these commands changes nothing.
  redis.call('ZREM', key, '')
  redis.call('ZADD', key, count, state, confirmed, 'confirmed')
  redis.call('ZREM', key, old_state or '')
elseif confirms_more then
  redis.pcall('ZADD', key, confirmed, 'confirmed')
end
return { count, confirmed, state }
