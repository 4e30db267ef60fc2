-- This file follows decide.go of the package ratelimit step by step.

local MAX_SIZE = 999999999999999
local REFUSALS_KEPT = 60 * SECOND

local function banLeft(record)
  return record.bannedUntil > record.now and record.bannedUntil - record.now or 0
end

-- quota returns the units that are left, and how long until there are more.
local function quota(record, limit)
  local used = min(limit.kind.used(record, limit), limit.size)
  return limit.size - used, used > 0 and limit.kind.wait(record, limit, used - 1) or 0
end

-- adopt turns a bucket into a window, or the reverse, and keeps what it used.
local function adopt(record, limit)
  local used = min(record.limit.kind.used(record, record.limit), MAX_SIZE)
  record.limit, record.rewrite = limit, true
  limit.kind.clear(record)
  if used > 0 then
    limit.kind.charge(record, limit, used)
  end
end

-- judge sets claim.ok, and claim.wait: how long until the claim fits.
local function judge(claim, promised)
  local record, limit, cost = claim.record, claim.limit, claim.cost
  local room, wait = limit.size - promised - cost, 0
  if cost > 0 then
    wait = room < 0 and NEVER or limit.kind.wait(record, limit, room)
  end
  if record.bannedUntil > record.now then
    claim.ok, claim.wait = false, max(wait, banLeft(record))
    return
  end
  -- Reservations stop short of a debt too large to be exact.
  claim.ok = wait == 0 or wait <= claim.maxWait and wait < NEVER and record.owed + promised + cost < EXACT / 2
  claim.wait = wait
end

local function countRefusals(record, limit, n)
  record.refusals = record.refusals + n
  record.keptUntil = max(record.keptUntil, record.now + REFUSALS_KEPT)
  if limit.kind == Window then -- it may be longer than the one last charged under
    record.keptUntil = max(record.keptUntil, record.stamp + limit.period)
  end
  touch(record)
end

local function refuse(claim, binding)
  local record, wait, flags = claim.record, claim.wait, 0
  if binding then
    countRefusals(record, claim.limit, 1)
    if claim.span > 0 and claim.flags % 2 ~= MONITOR and banLeft(record) == 0 then
      record.bannedUntil, wait, flags = record.now + claim.span, max(wait, claim.span), NEW_BAN
    end
    if record.label == '' then
      flags = flags + UNLABELED
    end
  end
  local ban, remaining, reset = banLeft(record), quota(record, claim.limit)
  if ban > 0 then
    flags, remaining, reset = flags + BANNED, 0, max(reset, ban)
  end
  return pack(OUTCOME, flags, wait, remaining, min(reset, wait), ban, 0, 0, 0)
end

local function admit(claim, charge)
  local record, limit = claim.record, claim.limit
  local flags, remaining, reset = OK, limit.size, 0
  if charge then
    limit.kind.charge(record, limit, claim.cost)
    touch(record)
    flags, remaining = OK + CHARGED, 0
  end
  if claim.flags >= QUOTA then
    remaining, reset = quota(record, limit)
  end
  return pack(OUTCOME, flags, claim.wait, remaining, reset, 0, record.now, record.owed or 0, record.part or 0)
end

-- decide checks every claim, and only then charges them, if it is binding.
local function decide(claims, n, binding)
  local pass = true
  for i = 1, n do
    local claim, promised = claims[i], 0
    local record = claim.record
    if record.limit.kind ~= claim.limit.kind then
      adopt(record, claim.limit)
      if binding then
        touch(record)
      end
    end
    for j = 1, i - 1 do
      if claims[j].record == record and claims[j].ok then
        promised = promised + claims[j].cost
      end
    end
    judge(claim, promised)
    pass = pass and (claim.ok or claim.flags % 2 == MONITOR)
  end
  local reply = ''
  for i = 1, n do
    local claim = claims[i]
    reply = reply .. (claim.ok and admit(claim, binding and pass and claim.cost > 0) or refuse(claim, binding))
  end
  return reply
end
