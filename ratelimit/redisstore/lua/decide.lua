-- This file follows decide.go of the package ratelimit step by step.

local MONITOR, OPEN, DEFER, HAS_NOTES, ESTIMATE, HAS_LEDGER, HAS_ACCOUNT = 1, 2, 4, 8, 32, 64, 128 -- further flags of a claim
local BANNED, NEW_BAN, UNLABELED, PENDING, DEFERRED = 4, 8, 16, 32, 64 -- and of its outcome
local REFUSALS_KEPT = 60 * SECOND

local function has(claim, flag)
  return claim.flags % (2 * flag) >= flag
end

local function banLeft(record)
  return record.bannedUntil > record.now and record.bannedUntil - record.now or 0
end

-- quota returns the units that a claim's key has left, and how long until it has more.
local function quota(claim)
  local record, limit = claim.record, claim.limit
  local used = min(limit.kind.used(record, limit), claim.ceiling)
  return claim.ceiling - used, used > 0 and limit.kind.wait(record, limit, used - 1) or 0
end

-- adopt turns a record into one of another kind, and keeps what it used.
local function adopt(record, limit)
  local used = record.limit.kind ~= Slots and limit.kind ~= Slots and min(record.limit.kind.used(record, record.limit), MAX_SIZE) or 0
  record.limit, record.rewrite = limit, true
  limit.kind.clear(record)
  dropReservations(record)
  if used > 0 then
    limit.kind.charge(record, limit, used)
  end
end

-- settledUse returns what the key has used without its open reservations.
local function settledUse(record, limit, used)
  return record.notes and #record.notes.instants > 0 and limit.kind.settled(record, limit) or used
end

-- fit decides whether the key has used no more than room, counting those that
-- wait ahead of the claim.
local function fit(claim, room)
  local record, limit, ahead, kind = claim.record, claim.limit, claim.ahead, claim.limit.kind
  if kind == Slots then
    return Slots.fit(record, claim, room, has(claim, DEFER))
  end
  local used = kind.used(record, limit)
  if used + ahead <= room then
    return
  end
  local settled = settledUse(record, limit, used)
  -- Those ahead of an open claim will be open reservations too.
  claim.ok, claim.pending = false, settled + ahead <= room or has(claim, OPEN) and settled <= room
  if has(claim, OPEN) and not claim.pending and claim.maxWait == 0 then
    ahead = 0 -- they are about to be refused as well
  end
  claim.wait = kind.wait(record, limit, max(room - ahead, 0))
  if ahead > room then
    claim.wait = min(claim.wait + kind.refill(record, limit, ahead - room), NEVER)
  end
end

-- tryToWait defers or queues a claim that does not fit yet, if it may wait.
local function tryToWait(claim, promised)
  -- Reservations stop short of a debt too large to be exact.
  local inTime = claim.maxWait > 0 and claim.wait <= claim.maxWait and claim.wait < NEVER
    and claim.record.owed + promised + claim.cost < EXACT / 2
  if not inTime and not (claim.pending and has(claim, DEFER)) then
    return
  elseif has(claim, DEFER) and not has(claim, MONITOR) then
    claim.deferred = true
  else -- it goes into debt, which it waits off unless it is a monitor
    claim.ok, claim.pending = true, false
  end
end

-- check sets claim.ok, wait, pending and deferred, given the units that the same
-- decision has promised to others.
local function check(claim, promised)
  local size, ban = claim.ceiling - promised, banLeft(claim.record)
  claim.ok, claim.wait, claim.pending, claim.deferred = true, 0, false, false
  claim.units = claim.cost
  if claim.limit.kind == Quota and has(claim, ESTIMATE) then
    claim.units = min(claim.cost, max(size - claim.ahead - Quota.used(claim.record, claim.limit), 1))
  end
  if claim.units > max(size, 0) then
    claim.ok, claim.wait = false, NEVER
  elseif claim.units > 0 then
    fit(claim, size - claim.units)
  end
  if ban > 0 then
    claim.ok, claim.wait, claim.pending = false, max(claim.wait, ban), false
  elseif not claim.ok then
    tryToWait(claim, promised)
  end
end

local function countRefusals(record, limit, n)
  record.refusals = record.refusals + n
  record.keptUntil = max(record.keptUntil, record.now + REFUSALS_KEPT)
  if limit.kind == Window then -- it may be longer than the one last charged under
    record.keptUntil = max(record.keptUntil, record.stamp + limit.period)
  end
  touch(record)
end

-- beginBan begins the ban that a claim has earned. claim.more has the lengths of
-- a key's later bans, if they escalate.
local function beginBan(claim)
  local record, repeats = claim.record, numbers(claim.more, 1)
  record.bannedUntil = record.now + claim.span
  if #repeats == 0 then
    return
  end
  -- The record is kept as long as its bans count, so one that is not was reset.
  local notes = record.notes
  local earlier = notes.forgivenAt > record.now and record.keptUntil >= notes.forgivenAt and notes.bans or 0
  if earlier > 0 then
    record.bannedUntil = record.now + repeats[min(earlier, #repeats)]
  end
  notes.bans, notes.forgivenAt, notes.changed = earlier + 1, record.bannedUntil + min(2 * repeats[#repeats], NEVER), true
  record.keptUntil = max(record.keptUntil, notes.forgivenAt)
end

local function setLabel(record, label)
  if label ~= record.label and label ~= '' then
    record.label, record.rewrite = label, true
  end
end

-- sparedByEstimate reports whether the key may be refused only for a wrong guess.
local function sparedByEstimate(claim)
  local record, limit = claim.record, claim.limit
  return has(claim, ESTIMATE) and settledUse(record, limit, limit.kind.used(record, limit)) < claim.ceiling
end

-- take charges a claim, and returns the second number of its receipt: a bucket's
-- debt, or the units that a quota took.
local function take(claim, units)
  local record, limit = claim.record, claim.limit
  if limit.kind == Quota then
    Quota.add(record, limit, units, record.now, claim.plan)
    noteCharge(writerOf(claim), claim, record.stamp, units)
  elseif limit.kind == Slots then
    Slots.grant(record, claim, units)
  else
    limit.kind.charge(record, limit, units, has(claim, OPEN), claim.overdue)
  end
  if has(claim, OPEN) then
    openReservation(record.notes, record.stamp, units)
  end
  setLabel(record, claim.label)
  touch(record)
  return limit.kind == Quota and units or record.owed or 0
end

local function refuse(claim, counted, pass)
  local record, flags, taken = claim.record, claim.pending and PENDING or 0, 0
  if claim.deferred then
    local remaining, reset = quota(claim)
    return pack(OUTCOME, flags + DEFERRED, claim.wait, remaining, reset, 0, 0, 0, 0, 0)
  end
  if counted then
    if claim.span > 0 and not has(claim, MONITOR) and not claim.pending and banLeft(record) == 0 and not sparedByEstimate(claim) then
      beginBan(claim)
      flags = flags + NEW_BAN
    end
    if claim.limit.kind == Quota and claim.cost > 0 then
      if pass then -- so it is a monitor
        flags, taken = flags + CHARGED, take(claim, claim.cost)
      elseif claim.ceiling > 0 then -- the key is to show the terms that refuse it
        Quota.add(record, claim.limit, 0, record.now, claim.plan)
      end
    end
    countRefusals(record, claim.limit, 1)
    setLabel(record, claim.label)
    if record.label == '' then
      flags = flags + UNLABELED
    end
  end
  local wait, ban, remaining, reset = claim.wait, banLeft(record), quota(claim)
  if ban > 0 then
    flags, wait, remaining, reset = flags + BANNED, max(wait, ban), 0, max(reset, ban)
  end
  return pack(OUTCOME, flags, wait, remaining, min(reset, wait), ban, record.stamp, taken, 0, record.notes and record.notes.epoch or 0)
end

local function admit(claim, charge)
  local record = claim.record
  local flags, remaining, reset, taken = OK, claim.ceiling, 0, 0
  if charge then
    flags, remaining, taken = OK + CHARGED, 0, take(claim, claim.units)
  end
  if has(claim, QUOTA) then
    remaining, reset = quota(claim)
  end
  return pack(OUTCOME, flags, claim.wait, remaining, reset, 0,
    record.stamp, taken, record.part or 0, record.notes and record.notes.epoch or 0)
end

-- keepTerms gives a key the terms of a claim's account.
local function keepTerms(claim)
  local record = claim.record
  if claim.terms ~= '' or record.terms.text ~= '' then
    record.terms.text = claim.terms
    touch(record)
  end
end

-- thresholds returns what follows the reply to a claim that has some. Unless the claim
-- has changed the key, that is none.
local function thresholds(claim, hasChanged)
  if claim.thresholds == '' then
    return ''
  end
  return hasChanged and claim.record.limit.kind == Quota and Quota.report(claim.record, claim) or pack(THRESHOLDS, 0, 0, 0, 0, 0)
end

-- decide checks every claim. Only then does it count refusals, if counted is
-- set, and charge the claims, if pass still holds.
local function decide(claims, n, counted, pass)
  for i = 1, n do
    local claim, promised = claims[i], 0
    local record = claim.record
    if claim.number > 0 and findCharge(writerOf(claim), claim) ~= nil then
      return '' -- its writer has given up waiting, and cancelled it
    end
    if record.limit.kind ~= claim.limit.kind then
      adopt(record, claim.limit)
      if counted then
        touch(record)
      end
    end
    if claim.limit.kind == Slots and not Slots.enter(record, claim) then
      return '' -- its node has given up waiting
    end
    for j = 1, i - 1 do
      if claims[j].record == record and claims[j].ok then
        promised = promised + claims[j].units
      end
    end
    check(claim, promised)
    pass = pass and (claim.ok or has(claim, MONITOR))
  end
  local reply = ''
  for i = 1, n do
    local claim = claims[i]
    reply = reply .. (claim.ok and admit(claim, pass and claim.cost > 0) or refuse(claim, counted, pass))
    if claim.limit.kind == Slots then
      Slots.leave(claim.record, claim, claim.ok and pass)
      touch(claim.record)
    end
    if has(claim, HAS_ACCOUNT) then
      local counts = claim.ok and pass or not claim.ok and counted and not claim.deferred
      reply = reply .. thresholds(claim, counts and claim.cost > 0)
      if counts then
        keepTerms(claim)
      end
    end
  end
  return reply
end

