-- The common cases: an exclusive lock that nobody waits for is taken, renewed or released.
--
-- They share one read, one delete and one fence, so a whole cycle costs about one command. Fences
-- need only rise for each lock, and as the delete comes last, no lock is granted twice here.
--
-- Everything else is left without a reply, and so is all that follows it on the same lock. If that is
-- nothing, the script ends here, before the rest has cost anything to define.

do
  local left_over, values, freed, fence, fence_number

  for i = 1, count do
    local key, kind, record, reply = KEYS[i], sub(kinds, i, i), ARGV[2 * i + 1], false
    local is_plain = not (left_over and left_over[key]) and not (index and index[key] and kind ~= 'e')
    if is_plain and (kind == 'w' or kind == 't') then
      if fence == nil then
        local is_drawn, text = false, nil
        if now() <= ARGV[2] and not index_error then is_drawn, text = pcall(draw_fence) end
        fence, fence_number = is_drawn and text, is_drawn and text + 0
      end
      reply = fence and call('SET', key, record .. fence, 'NX', 'PX', ARGV[2 * i + 2]) and fence_number
    elseif is_plain and (kind == 'r' or kind == 'e') then
      values = values or call('MGET', unpack(KEYS, 1, count))
      if values[i] and sub(values[i], 1, HEAD) == record then
        reply = YES
        if kind == 'e' then
          -- It writes even when the lock lasts longer already, for WAIT to have something to confirm.
          local left, lease = call('PTTL', key), ARGV[2 * i + 2]
          call('PEXPIRE', key, left > lease + 0 and string.format('%.0f', left) or lease)
        elseif freed then
          freed[#freed + 1] = key
        else
          freed = { key }
        end
      end
    end
    replies[i] = reply
    if not reply then
      left_over = left_over or {}
      left_over[key] = true
    end
  end

  if freed then call('DEL', unpack(freed)) end
  if not left_over then return finish() end
end
