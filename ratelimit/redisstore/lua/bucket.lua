-- A token bucket is stored as its debt at record.stamp: whole tokens owed, and a
-- part of one in 1/period. Each microsecond repays count of those parts.
local Bucket = { format = 1, size = DEBT_SIZE }
kinds[BUCKET] = Bucket

function Bucket.define()
  local function lesser(owed, part, otherOwed, otherPart)
    if owed < otherOwed or owed == otherOwed and part < otherPart then
      return owed, part
    end
    return otherOwed, otherPart
  end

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

  -- debt returns what is owed at an instant, and the limit that repays it: the faster
  -- of the one last charged under and the one that asks.
  local function debt(record, asking, at)
    local payer, owed, part = record.limit, record.owed, record.part
    if payer ~= asking and multiplyDivide(payer.count, asking.period, payer.period) < asking.count then
      owed, part = convert(payer, asking, owed, part)
      payer = asking
    end
    if at > record.stamp then
      owed, part = repay(payer, owed, part, at - record.stamp)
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
    local owed, part = debt(record, limit, record.now)
    return owed + min(part, 1)
  end

  -- openDebt returns the part of the debt at record.stamp that belongs to open
  -- reservations, in the parts of a limit. Refill repays that part last.
  local function openDebt(record, limit)
    local notes, own = record.notes, record.limit
    local owed, part = convert(notes, own, notes.owed, notes.part)
    if record.stamp > notes.stamp then -- a charge that ignored the notes may hide any amount of refill
      owed, part = repay(own, owed, part, record.stamp - notes.stamp)
    end
    return convert(own, limit, lesser(owed, part, record.owed, record.part))
  end

  local function setOpenDebt(record, owed, part)
    local notes = record.notes
    notes.owed, notes.part, notes.period, notes.stamp = owed, part, record.limit.period, record.stamp
    notes.changed = notes.changed or #notes.instants > 0
  end

  function Bucket.settled(record, limit)
    local owed, part, payer = debt(record, limit, record.now)
    owed, part = subtract(payer, owed, part, openDebt(record, payer))
    return owed + min(part, 1)
  end

  local function timeToRepay(limit, owed, part)
    if owed < 0 or owed == 0 and part == 0 then
      return 0
    elseif limit.count == 0 then
      return NEVER
    end
    local wait, remainder = multiplyDivide(owed, limit.period, limit.count)
    return min(wait + divideUp(remainder + part, limit.count), NEVER)
  end

  function Bucket.wait(record, limit, n)
    local owed, part, payer = debt(record, limit, record.now)
    return timeToRepay(payer, owed - n, part)
  end

  function Bucket.refill(_, limit, n)
    return timeToRepay(limit, n, 0)
  end

  function Bucket.charge(record, limit, cost, open, overdue)
    local at = record.now
    if overdue and overdue > 0 then -- it counts from when the bucket first had the tokens
      at = max(at - overdue, record.stamp)
      local owed, part, payer = debt(record, limit, at)
      at = min(at + timeToRepay(payer, owed - max(limit.size - cost, 0), part), record.now)
    end
    local owed, part, payer = debt(record, limit, at)
    owed, part = convert(payer, limit, owed, part)
    local openOwed, openPart
    if record.notes then
      openOwed, openPart = lesser(owed, part, openDebt(record, limit))
    end
    record.owed, record.part, record.limit, record.stamp = min(owed + cost, EXACT / 2), part, limit, at
    if record.notes then
      setOpenDebt(record, openOwed + (open and cost or 0), openPart)
    end
  end

  -- Bucket.settle changes the debt as of the last charge. It takes back no more
  -- than is sure to be this charge's, so it never erases the charge of another.
  function Bucket.settle(record, limit, receipt, refund)
    local own = record.limit
    if record.now < receipt.turn then
      -- Later reservations keep their times. If one before them were handed back,
      -- a newcomer would be given the same turn as the last of them.
      local owed, part = debt(record, own, record.now)
      local alone, alonePart = convert(limit, own, repay(limit, receipt.owed, receipt.part, max(record.now - receipt.at, 0)))
      if owed > alone or owed == alone and part > alonePart then
        return
      end
    end
    -- Refill before a later charge may have repaid this one already.
    local back, backPart = repay(own, refund, 0, max(record.stamp - receipt.at, 0))
    if receipt.open then
      -- The kept units become settled debt. Open debt beyond what the other
      -- reservations took can only be this one's.
      local owed, part = openDebt(record, own)
      owed, part = subtract(own, owed, part, receipt.units - refund, 0)
      local surplus, surplusPart = subtract(own, owed, part, openSince(record, 0), 0)
      if surplus > back or surplus == back and surplusPart > backPart then
        back, backPart = lesser(surplus, surplusPart, refund, 0)
      end
      setOpenDebt(record, subtract(own, owed, part, back, backPart))
    end
    record.owed, record.part = subtract(own, record.owed, record.part, back, backPart)
  end

  function Bucket.adjust(record, _, by)
    Bucket.charge(record, record.limit, max(by, 0))
    record.owed, record.part = subtract(record.limit, record.owed, record.part, max(-by, 0), 0)
  end

  -- Bucket.lifetime need not be exact: expiry has a second to spare.
  function Bucket.lifetime(record)
    local limit = record.limit
    local parts = record.owed * limit.period + record.part
    return parts > 0 and min(parts / limit.count + 1, NEVER) or 0, min(limit.size * limit.period / limit.count, NEVER)
  end

  function Bucket.save(record, head, expires)
    call('SET', record.key, head .. pack(DEBT, record.owed, record.part), 'PXAT', expires)
  end
end

