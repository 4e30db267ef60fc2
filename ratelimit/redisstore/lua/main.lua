local CLAIM = '<Bc0BdddddBc0I4c0' -- limit, flags, cost, maxWait, span, ahead, overdue, label, more
local ENTRY = '<Bc0ddd' -- what follows a claim that names a ledger: plan, writer, number, floor
local ACCOUNT = '<dBc0Bc0' -- and then one that has an account: ceiling, terms, thresholds
local ADJUSTMENT_KEPT = 86400 * SECOND
local DECIDE, JUDGE, CHECK, ADD = 1, 2, 3, 11

-- The other operations take one claim. They are made only if a call needs one.
local operations, sharePool
local function defineOperations()
  -- isStale reports whether a reset has left nothing of an open charge to take back.
  local function isStale(record, claim, receipt)
    if not has(claim, OPEN) or record.notes.epoch <= receipt.epoch then
      return false
    end
    return claim.limit.kind ~= Quota or receipt.at >= Quota.periodStart(record, claim.limit, record.notes.epochUntil - LEASE)
  end

  -- refund ends a charge, and takes back what it has beyond its real cost.
  local function refund(record, claim, receipt, cost)
    local limit, stale = claim.limit, isStale(record, claim, receipt)
    receipt.open = has(claim, OPEN) and record.notes.epoch <= receipt.epoch and closeReservation(record, receipt)
    if record.limit.kind == limit.kind and not stale then
      limit.kind.settle(record, limit, receipt, max(receipt.units - cost, 0))
    end
  end

  -- addLate charges a quota for work that is already done.
  local function addLate(record, claim, units, at, plan)
    if record.limit.kind ~= Quota then
      adopt(record, claim.limit)
    end
    -- The key may have been reset meanwhile.
    Quota.add(record, claim.limit, units, at, plan or record.used + record.previous == 0 and claim.plan or nil)
    setLabel(record, claim.label)
  end

  -- entered makes an operation of a change to a quota that may be sent many times.
  -- The change is given the instant and the units that the ledger has for it, if
  -- any, and returns those that it is to have.
  local function entered(change)
    return function(record, claim)
      local w = writerOf(claim)
      local at, units, position = findCharge(w, claim)
      if at ~= false then
        at, units = change(record, claim, at, units)
        noteCharge(w, claim, at, units, position)
        Quota.keepLedger(record, claim.limit)
        touch(record)
      end
      return thresholds(claim, at ~= false)
    end
  end

  -- settle ends a charge at claim.cost. claim.overdue is how long ago its work ended.
  local function settle(record, claim, settledAt)
    if settledAt then
      return settledAt, 0
    end
    local limit, receipt = claim.limit, {}
    receipt.at, receipt.turn, receipt.owed, receipt.part, receipt.units, receipt.epoch = unpack('<dddddd', claim.more)
    refund(record, claim, receipt, claim.cost)
    local excess = claim.cost - receipt.units
    if excess > 0 and limit.kind == Quota and record.limit.kind == Quota then
      addLate(record, claim, excess, max(record.now - claim.overdue, receipt.at))
    elseif excess > 0 then
      -- The key keeps its limit, which may be newer than the claim's. Only a
      -- claim brings a calendar, though.
      local own = record.limit.kind == Quota and limit or record.limit
      if own.kind ~= record.limit.kind then
        adopt(record, own)
      end
      own.kind.charge(record, own, excess)
      setLabel(record, claim.label)
    end
    touch(record)
    return now, 0
  end

  return {
    [4] = function(record, claim)
      if claim.number > 0 then
        return entered(settle)(record, claim)
      end
      settle(record, claim)
    end,

    [5] = function(record, claim) -- tally
      if record.known then
        countRefusals(record, claim.limit, claim.cost)
      end
    end,

    [6] = function(record, claim) -- label
      if record.known then
        record.label, record.rewrite = claim.label, true
        touch(record)
      end
    end,

    [7] = function(record, claim) -- ban
      record.bannedUntil = record.now + claim.span
      touch(record)
    end,

    [8] = function(record, claim) -- reset
      local notes = record.notes
      dropReservations(record)
      notes.bans, notes.forgivenAt, notes.changed = 0, 0, notes.changed or notes.bans > 0
      touch(record)
      if record.limit.kind ~= Quota and record.limit.kind ~= Slots then
        return forget(record, claim.limit)
      end
      record.bannedUntil, record.keptUntil, record.refusals = 0, 0, 0
      if record.limit.kind == Quota and record.stamp >= Quota.periodStart(record, claim.limit, record.now) then -- the previous period stays
        record.used = 0
      end
      if claim.limit.endless then -- so that it expires
        Quota.keepLedger(record, claim.limit)
      end
    end,

    [9] = function(record, claim) -- inspect
      local limit = claim.limit.kind == record.limit.kind and claim.limit or record.limit
      if claim.limit.kind == Slots and limit.kind == Slots then
        Slots.enter(record, claim)
      end
      local ban, used, wait = banLeft(record), limit.kind.used(record, limit), 0
      local text = record.terms.text
      if text == '' and (not record.known or used == 0 and needed(record) + EXPIRY_STEP + SECOND < record.now) then
        return -- it lingers only so as to be evicted late
      end
      local remaining = ban == 0 and max(claim.limit.size - used, 0) or 0
      if remaining == 0 then
        wait = max(limit.kind.wait(record, limit, limit.size - 1), ban)
      end
      local _, previous, start, previousStart
      local present, closed = { plan = '' }, { size = 0, plan = '' }
      if limit.kind == Quota then
        _, previous = Quota.usage(record, limit)
        start, previousStart = Quota.starts(record, limit)
        previous = previousStart > 0 and previous or 0
      end
      if limit.bounds then
        local terms
        present, terms = Quota.terms(record, limit)
        closed = previous > 0 and terms or closed
      end
      return record.limit.encoded .. pack('<ddddddddddBc0Bc0Bc0', limit.offset, remaining, wait, ban, record.refusals, used, previous or 0, closed.size,
        start or 0, closed.size > 0 and previousStart or 0, #present.plan, present.plan, #closed.plan, closed.plan, #text, text) .. record.label
    end,

    [10] = entered(function(record, claim, at, units) -- cancel a decision, whether or not it has run
      if at and units > 0 then
        refund(record, claim, { at = at, units = units, epoch = record.notes and record.notes.epoch }, 0)
      end
      return now, 0
    end),

    [ADD] = entered(function(record, claim, _, units) -- add, up to a total of claim.cost
      local at = min(unpack('<d', claim.more), record.now)
      if record.terms and (record.terms.text == '' or at >= record.ledger.newest.at) then
        record.terms.text = claim.terms
      end
      units = units or 0
      if claim.cost > units then
        addLate(record, claim, claim.cost - units, at, claim.plan)
      end
      return now, max(units, claim.cost)
    end),

    [12] = function(record) -- terms
      return record.terms.text
    end,

    [13] = function(record, claim, idKey) -- adjust; the reply is empty if the id is known
      local limit, by, previous, hasID = claim.limit, unpack('<ddd', claim.more)
      if hasID > 0 then
        if (tonumber(call('GETRANGE', idKey, '0', '-1')) or 0) > now then
          return
        end
        setUntil(idKey, format('%.0f', now + ADJUSTMENT_KEPT), now + ADJUSTMENT_KEPT)
      end
      if record.limit.kind ~= limit.kind then
        adopt(record, limit)
      end
      if previous == 0 and limit.kind ~= Slots then
        limit.kind.adjust(record, limit, max(by, -settledUse(record, limit, limit.kind.used(record, limit))))
      elseif limit.kind == Quota then
        Quota.adjustPrevious(record, limit, by)
      end
      if record.terms.text == '' then
        record.terms.text = claim.terms
      end
      setLabel(record, claim.label)
      touch(record)
      return '+' .. thresholds(claim, previous == 0)
    end,

    [14] = function(record, claim) -- report what a node holds, how many more it wants, and any offer
      if record.limit.kind ~= Slots or not Slots.enter(record, claim) then
        return
      end
      touch(record)
      local own = claim.holder
      if claim.more ~= '' then
        sharePool = sharePool or definePool()
        return sharePool(record, claim, claim.more, claim.cost)
      end
      if claim.cost == 0 and own.wants > 0 and own.number == claim.call then
        own.wants, own.turn, own.offer, claim.freed = 0, 0, '', true
      end
      if claim.freed then
        Slots.tellOthers(record, own)
      end
    end,
  }
end

local claims = {} -- used again by each call

local function run(request, key)
  local operation, _, position = unpack(CALL, request)
  local n = 0
  while position <= #request do
    n = n + 1
    local claim, limit = claims[n] or {}, nil
    limit, claim.flags, claim.cost, claim.maxWait, claim.span, claim.ahead, claim.overdue, claim.label, claim.more, position =
      unpack(CLAIM, request, position)
    local notesKey = has(claim, HAS_NOTES) and KEYS[key + 1]
    local nextKey, ledgerKey, termsKey = key + (notesKey and 2 or 1), nil, nil
    claims[n], claim.limit, claim.number, claim.ceiling, claim.thresholds = claim, limits[limit], 0, limits[limit].size, ''
    if has(claim, HAS_LEDGER) then
      claim.plan, claim.writer, claim.number, claim.floor, position = unpack(ENTRY, request, position)
      nextKey, ledgerKey = nextKey + 1, KEYS[nextKey]
    end
    if has(claim, HAS_ACCOUNT) then
      claim.ceiling, claim.terms, claim.thresholds, position = unpack(ACCOUNT, request, position)
      nextKey, termsKey = nextKey + 1, KEYS[nextKey]
    end
    if claim.limit.kind == Slots then
      claim.node, claim.call, claim.floor, claim.held, claim.deadBefore, claim.live, position = unpack(LEASES, request, position)
    end
    claim.record, key = open(KEYS[key], notesKey, ledgerKey, termsKey, claim.limit), nextKey
    if not claim.record then
      return { err = 'FORMAT unknown' }
    end
  end
  if operation <= CHECK then
    return decide(claims, n, operation <= JUDGE, operation <= DECIDE)
  end
  operations = operations or defineOperations()
  local claim = claims[1]
  -- Only the key's latest request changes its periods, which may come as an addition.
  if claim.limit.bounds and not (operation == ADD and unpack('<d', claim.more) >= claim.record.ledger.newest.at) then
    claim.limit = Quota.inOwnPeriods(claim.record, claim.limit)
  end
  return operations[operation](claim.record, claim, KEYS[key]) or ''
end

local key = 1
for i = 1, calls do
  replies[i] = replies[i] or work < MAX_WORK and run(ARGV[i], key)
  key = key + select(2, unpack(CALL, ARGV[i]))
end
saveAll()
return replies
