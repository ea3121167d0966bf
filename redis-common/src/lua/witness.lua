-- The witness: one key for each primary and prefix, by which a process can tell that the server has
-- lost data. witness.rs is the other side of this. It takes nothing from the other files, and is also
-- run as a script of its own.
--
-- Its value is `<count> <confirmed> <state>`, and the state is `<born> <since> <base> <pause ends> <run>`.
-- All but <run> have 16 digits, and times are the server's, in microseconds.
--
--   count       rises with each call that may have granted or renewed a lock
--   confirmed   the highest count that some process knew to be on every replica
--   born        when the key was made, which tells it from any other
--   since       from when this run of the server has had it, or else when it was last found wanting
--   base        the count at that time
--   pause ends  nothing is granted before this
--   run         the server's run_id, or - if that is unknown
--
-- known_count and known_state are what the caller last knew; the state is empty if it knew nothing.
-- terms are `<when it knew that> <its pause> <run> <1 if this is the connection's first call, or 0>`.
-- The first is 0 if no replica has confirmed any of it, and then its loss is no loss of a lock.
-- Returns the value, or { an error }.

local function consult_witness(key, known_count, known_state, terms, raises)
  local old = redis.pcall('GET', key)
  if type(old) == 'table' then return { old.err } end
  local value = old or ''
  local count, confirmed, old_state = value:sub(1, 16), value:sub(18, 33), value:sub(35)
  local state, is_first_call = old_state, terms:byte(-1) == 49

  if is_first_call or state == '' or state ~= known_state or count < known_count then
    local time = redis.call('TIME')
    local now = time[1] * 1000000 + time[2]
    local seen, pause, run = terms:match('^(%d+) (%d+) (%S+)')
    local born, since, base, pause_ends, last_run = now, now, 0, 0, run
    if not old then
      count = '0000000000000000'
      confirmed = count
    elseif #old > 102 and old:find('^%d+ %d+ %d+ %d+ %d+ %d+ %S+$') then
      born, since, base, pause_ends, last_run = state:match('^(%d+) (%d+) (%d+) (%d+) (%S+)$')
      born, since, base, pause_ends = born + 0, since + 0, base + 0, pause_ends + 0
    else
      return { 'it holds something else' }
    end

    -- If the clock has gone back, the grace starts again and the pause keeps its length.
    local has_restarted = is_first_call and (run ~= last_run and run ~= '-' or since > now)
    if since > now and has_restarted then pause_ends = math.max(pause_ends - since + now, 0) end

    local has_forgotten = false
    if known_state ~= '' then
      local known_born, known_since, known_pause_ends = known_state:match('^(%d+) (%d+) %d+ (%d+)')
      -- After a restart others raise the count again, so what survived it is judged by the base.
      local survived = since > known_since + 0 and base or count + 0
      has_forgotten = seen ~= '0' and (born ~= known_born + 0 or survived < known_count + 0)
      seen = math.max(seen, known_since)
      -- A pause that was lost in a failover is recorded again, for no longer than it had left.
      local left = math.min(known_pause_ends - seen, pause)
      pause_ends = math.max(pause_ends, math.min(known_pause_ends, now + left))
    end
    -- The pause counts from `since`, so that a process which comes late does not start it again.
    -- That time is no good if the caller saw the lost data after it.
    if has_restarted or has_forgotten and since <= seen then since, base, last_run = now, count + 0, run end
    if has_forgotten then pause_ends, known_count = math.max(pause_ends, since + pause), confirmed end
    state = string.format('%016.0f %016.0f %016.0f %016.0f ', born, since, base, pause_ends) .. last_run
  end

  if raises then count = string.format('%016.0f', count + 1) end
  value = count .. ' ' .. (known_count > confirmed and known_count or confirmed) .. ' ' .. state
  if value == old then return old end
  -- A full server takes the write only after a DEL, which is worth it for a new state.
  if state ~= old_state then redis.pcall('DEL', key) end
  local failure = redis.pcall('SET', key, value).err
  return not failure and value or state == old_state and old or { failure }
end
