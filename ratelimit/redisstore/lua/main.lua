-- The script runs a batch of calls. ARGV[1] holds them end to end: an operation,
-- a number of claims, and the claims, each for the next of KEYS. The reply has
-- a string or an error for each call.
local DECIDE, CHECK = 1, 2
local CLAIM = '<c25BdddBc0' -- limit, flags, cost, maxWait, span, text

-- The other operations take one claim.
local operations = {
  [3] = function(record, claim) -- refund
    if record.known and record.limit.kind == claim.limit.kind then
      local receipt = {}
      receipt.at, receipt.turn, receipt.owed, receipt.part = unpack('<dddd', claim.text)
      claim.limit.kind.refund(record, claim.limit, claim.cost, receipt)
      touch(record)
    end
  end,

  [4] = function(record, claim) -- tally
    if record.known then
      countRefusals(record, claim.limit, claim.cost)
    end
  end,

  [5] = function(record, claim) -- label
    if record.known then
      record.label, record.rewrite = claim.text, true
      touch(record)
    end
  end,

  [6] = function(record, claim) -- ban
    record.bannedUntil = record.now + claim.span
    touch(record)
  end,

  [7] = function(record, claim) -- reset
    touch(record)
    forget(record, claim.limit)
  end,

  [8] = function(record, claim) -- inspect
    if not record.known then
      return
    end
    local limit = claim.limit.kind == record.limit.kind and claim.limit or record.limit
    local ban, remaining, wait = banLeft(record), 0, 0
    if ban == 0 then
      remaining = max(claim.limit.size - limit.kind.used(record, limit), 0)
    end
    if remaining == 0 then
      wait = max(limit.kind.wait(record, limit, limit.size - 1), ban)
    end
    return record.limit.encoded .. pack('<dddd', remaining, wait, ban, record.refusals) .. record.label
  end,
}

local keys, batch, position, key = KEYS, ARGV[1], 1, 0
local claims, replies = {}, {}
while position <= #batch do
  local operation, n, readable
  readable, operation, n, position = true, unpack('<BI4', batch, position)
  for i = 1, n do
    local claim, limit = claims[i] or {}, nil
    limit, claim.flags, claim.cost, claim.maxWait, claim.span, claim.text, position = unpack(CLAIM, batch, position)
    key, claims[i], claim.limit = key + 1, claim, limits[limit]
    claim.record = open(keys[key], claim.limit)
    readable = readable and claim.record
  end
  local reply
  if not readable then
    reply = { err = 'FORMAT' }
  elseif operation <= CHECK then
    reply = decide(claims, n, operation == DECIDE)
  else
    reply = operations[operation](claims[1].record, claims[1])
  end
  replies[#replies + 1] = reply or ''
end
saveAll()
return replies
