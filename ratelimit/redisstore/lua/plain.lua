-- chargeIfPlain charges a token bucket that has the tokens and nothing else to
-- consider, and returns the outcome. It is the common case of all that follows,
-- and spares the server the making of its functions and tables.
local PLAIN_VALUE = HEAD .. DEBT
local function chargeIfPlain(key, limit, flags, cost)
  local kind, size, count, period = unpack(LIMIT, limit)
  if kind ~= BUCKET or cost == 0 or count == 0 then
    return nil
  end
  local debt, dueBefore, keptUntil, refusals, label = cost * period, 0, 0, 0, ''
  local value = try('GETRANGE', key, '0', LAST_FIXED_BYTE)
  if value ~= '' then
    if not readable(value) then
      return nil
    end
    local _, own, stamp, bannedUntil, owed, part
    _, own, stamp, bannedUntil, keptUntil, refusals, label, owed, part = unpack(PLAIN_VALUE, value)
    if own ~= limit or stamp > now or bannedUntil > now or owed * period >= EXACT then
      return nil
    end
    local left = owed * period + part - (now - stamp) * count
    debt, dueBefore = left > 0 and debt + left or debt, now + left / count
  end
  if debt > size * period or debt >= EXACT then
    return nil
  end

  local part = debt % period
  local owed, due = (debt - part) / period, now + debt / count
  value = pack(PLAIN_VALUE, FORMAT, limit, now, 0, keptUntil, refusals, #label, label, owed, part)
  if due - due % EXPIRY_STEP <= dueBefore then
    call('SET', key, value, 'KEEPTTL')
  else
    call('SET', key, value, 'PXAT', expiry(max(due, keptUntil)))
  end
  local remaining, reset = 0, 0
  if flags >= QUOTA then
    local first = part > 0 and part or period -- what the next token lacks
    remaining, reset = size - owed - min(part, 1), (first + -first % count) / count
  end
  return pack(OUTCOME, OK + CHARGED, 0, remaining, reset, 0, now, owed, part)
end

do
  local PLAIN_CALL, key, unanswered = CALL .. CLAIM, 1, false
  for i, request in ipairs(ARGV) do
    local operation, claims, limit, flags, cost = unpack(PLAIN_CALL, request)
    replies[i] = operation == DECIDE and claims == 1 and chargeIfPlain(KEYS[key], limit, flags, cost)
    key, unanswered = key + claims, unanswered or not replies[i]
  end
  if not unanswered then
    return replies
  end
end
