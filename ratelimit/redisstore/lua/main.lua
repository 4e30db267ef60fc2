-- The operations other than DECIDE and CHECK take one claim.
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

local claims = {} -- used again by each call

local function run(request, firstKey)
  local operation, n, position = unpack(CALL, request)
  for i = 1, n do
    local claim, limit = claims[i] or {}, nil
    limit, claim.flags, claim.cost, claim.maxWait, claim.span, claim.text, position = unpack(CLAIM, request, position)
    claims[i], claim.limit = claim, limits[limit]
    claim.record = open(KEYS[firstKey + i - 1], claim.limit)
    if not claim.record then
      return { err = 'FORMAT unknown' }
    end
  end
  if operation <= CHECK then
    return decide(claims, n, operation == DECIDE)
  end
  return operations[operation](claims[1].record, claims[1]) or ''
end

local key = 1
for i, request in ipairs(ARGV) do
  replies[i] = replies[i] or run(request, key)
  key = key + select(2, unpack(CALL, request))
end
saveAll()
return replies
