-- A token bucket is stored as its debt at record.stamp: whole tokens owed, and a
-- part of one in 1/period. Each microsecond repays count of those parts.
local Bucket = {}

local function subtract(limit, owed, part, tokens, parts)
  owed, part = owed - tokens, part - parts
  if part < 0 then
    owed, part = owed - 1, part + limit.period
  end
  if owed < 0 then
    return 0, 0
  end
  return owed, part
end

local function repay(limit, owed, part, elapsed)
  return subtract(limit, owed, part, multiplyDivide(elapsed, limit.count, limit.period))
end

-- convert restates a debt in the parts of another limit, rounding up.
local function convert(from, to, owed, part)
  if from.period == to.period then
    return owed, part
  end
  local parts, remainder = multiplyDivide(part, to.period, from.period)
  local carry, rest = divide(parts + min(remainder, 1), to.period)
  return owed + carry, rest
end

-- debt returns what is owed now, and the limit that repays it: the faster of the
-- one last charged under and the one that asks.
local function debt(record, asking)
  local payer, owed, part = record.limit, record.owed, record.part
  if payer ~= asking and multiplyDivide(payer.count, asking.period, payer.period) < asking.count then
    owed, part = convert(payer, asking, owed, part)
    payer = asking
  end
  if record.now > record.stamp then
    owed, part = repay(payer, owed, part, record.now - record.stamp)
  end
  return owed, part, payer
end

function Bucket.clear(record)
  record.owed, record.part = 0, 0
end

function Bucket.load(record, value, position)
  record.owed, record.part = unpack(DEBT, value, position)
end

function Bucket.used(record, limit)
  local owed, part = debt(record, limit)
  return owed + min(part, 1)
end

-- Bucket.wait returns how long it takes until at most n tokens are owed.
function Bucket.wait(record, limit, n)
  local owed, part, payer = debt(record, limit)
  if owed < n or owed == n and part == 0 then
    return 0
  elseif payer.count == 0 then
    return NEVER
  end
  local wait, remainder = multiplyDivide(owed - n, payer.period, payer.count)
  return min(wait + divideUp(remainder + part, payer.count), NEVER)
end

function Bucket.charge(record, limit, cost)
  local owed, part, payer = debt(record, limit)
  if payer ~= limit then
    owed, part = convert(payer, limit, owed, part)
  end
  record.owed, record.part = owed + cost, part
  record.limit, record.stamp = limit, record.now
end

function Bucket.refund(record, limit, cost, receipt)
  local own = record.limit
  local owed, part = debt(record, own)
  -- What would be owed now, had nothing been charged since.
  local left, leftPart = repay(limit, receipt.owed, receipt.part, max(record.now - receipt.at, 0))
  left, leftPart = convert(limit, own, left, leftPart)
  -- Later reservations keep their times. If one before them were handed back, a
  -- newcomer would be given the same turn as the last of them.
  if record.now < receipt.turn and (owed > left or owed == left and part > leftPart) then
    return
  end
  -- Refill may have repaid some of the charge, which must not be granted twice.
  if left >= cost then
    left, leftPart = cost, 0
  end
  record.owed, record.part = subtract(own, owed, part, left, leftPart)
  record.stamp = record.now
end

-- Bucket.lifetime returns about how long after its stamp the bucket is full.
-- Expiry has a second to spare, which covers the rounding.
function Bucket.lifetime(record)
  local parts = record.owed * record.limit.period + record.part
  return parts > 0 and min(parts / record.limit.count + 1, NEVER) or 0
end

function Bucket.save(record, head, expires)
  call('SET', record.key, head .. pack(DEBT, record.owed, record.part), 'PXAT', expires)
end
