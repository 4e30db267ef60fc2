-- A calendar quota is stored as what was used in the period of record.stamp and
-- in the one before it. The script knows no time zones, so a claim's limit
-- brings limit.bounds: the starts of the periods around its node's present. If those
-- have an offset, that follows them, and then the bounds without it.
local USAGE = '<dddd' -- used, previous, and when the stamp's period and the next one end
local Quota = { format = 2, endlessFormat = 4, size = 32 }
local QUOTA_KIND, LIFETIME, BOUNDS_SIZE = 4, 6, 6 * 8
local WHOLE = 10000 -- the share that is all of a limit
local THRESHOLDS = '<ddddd' -- the shares after one and up to another were reached: used, size, period's start
kinds[QUOTA_KIND] = Quota

function Quota.define()
  defineLedger()

  -- periods returns the starts of the period before the record's present one, of
  -- that one, and of the next two. Beyond the bounds, periods keep their length.
  local function periods(record, limit)
    local bounds, i = limit.bounds, 2
    if bounds[3] <= record.now and record.now < bounds[4] then -- as the claim's node expects
      return bounds[2], bounds[3], bounds[4], bounds[5]
    end
    while i < #bounds - 2 and bounds[i + 1] <= record.now do
      i = i + 1
    end
    local length = bounds[i + 1] - bounds[i]
    local shift = divide(record.now - bounds[i], length) * length
    return bounds[i - 1] + shift, bounds[i] + shift, bounds[i + 1] + shift, bounds[i + 2] + shift
  end

  -- counted is periods for the time whose charges the record's counts hold. That
  -- differs in the period into which a key has brought its use from other periods.
  local function counted(record, limit, at)
    local before, start, finish = periods({ now = at or record.now }, limit)
    local moved = record.ledger and record.ledger.moved
    if moved and moved.finish == finish then
      return moved.before, moved.start
    end
    return before, start
  end

  -- Quota.inOwnPeriods returns a limit of the given one's size, with the period and the
  -- offset that the key was last charged under. An earlier release leaves no note of those.
  function Quota.inOwnPeriods(record, limit)
    local stored = record.ledger and record.ledger.calendar or ''
    if stored == limit.sent or stored == '' and limit.offset == 0 or record.limit.kind ~= Quota or record.finish == 0 then
      return limit
    end
    local own = limits[stored ~= '' and stored or limit.encoded .. limit.sent:sub(-BOUNDS_SIZE)]
    if own.offset == limit.offset and own.count == limit.count or stored ~= '' and own.count ~= record.limit.count then
      return limit
    end
    return limits[pack(LIMIT, QUOTA_KIND, limit.size, own.count, own.period) .. own.sent:sub(LIMIT_SIZE + 1)]
  end

  -- Quota.usage returns what was used in the present period and in the one before.
  function Quota.usage(record, limit)
    if not limit.bounds then -- the limit that the record was stored with
      return record.now < record.finish and record.used or 0, 0
    end
    local before, start = periods(record, Quota.inOwnPeriods(record, limit))
    if record.stamp >= start then
      return record.used, record.previous
    end
    return 0, record.stamp >= before and record.used or 0
  end

  -- Quota.starts returns those of the present period and of the one before, or zeros.
  function Quota.starts(record, limit)
    if not limit.bounds then
      return 0, 0
    end
    return limit.endless and 0 or select(2, periods(record, limit)), max((counted(record, limit)), 0)
  end

  function Quota.clear(record)
    record.used, record.previous, record.finish, record.nextFinish = 0, 0, 0, 0
  end

  function Quota.load(record, value, position)
    record.used, record.previous, record.finish, record.nextFinish = unpack(USAGE, value, position)
  end

  function Quota.used(record, limit)
    return (Quota.usage(record, limit))
  end

  function Quota.settled(record, limit)
    return max(Quota.used(record, limit) - openSince(record, 0), 0)
  end

  function Quota.refill(_, limit)
    return limit.period
  end

  function Quota.wait(record, limit, n)
    if Quota.used(record, limit) <= n then
      return 0
    elseif limit.endless then
      return NEVER
    end
    return (limit.bounds and select(3, periods(record, limit)) or record.finish) - now
  end

  function Quota.charge(record, limit, cost)
    local used, previous = Quota.usage(record, limit)
    record.used, record.previous = min(used + cost, MAX_SIZE), previous
    record.finish, record.nextFinish = select(3, periods(record, limit))
    record.limit, record.stamp = limit, record.now
    if record.ledger then
      record.ledger.calendar = limit.sent:sub(1, LIMIT_SIZE + BOUNDS_SIZE + 8)
    end
  end

  -- termsIn returns the terms of the key's last request in a span, or nil. The ledger
  -- may lag behind the record, which nodes of earlier releases write alone.
  local function termsIn(record, from, to)
    local ledger = record.ledger
    local terms = ledger.newest.at < to and ledger.newest or ledger.older
    terms = terms.at >= from and terms.at < to and terms.size > 0 and terms or nil
    if record.known and record.stamp >= from and record.stamp < to and (not terms or terms.size ~= record.limit.size) then
      return { at = record.stamp, size = record.limit.size, plan = '' }
    end
    return terms
  end

  -- Quota.terms returns the terms of the present period and of the one before. A
  -- period that has none of its own takes the other's.
  function Quota.terms(record, limit)
    local before, start = counted(record, limit)
    local present, previous = termsIn(record, start, 2 * NEVER), termsIn(record, before, start)
    local other = present or previous or { size = record.limit.size, plan = '' }
    return present or { at = start, size = other.size, plan = other.plan }, previous or { at = before, size = other.size, plan = other.plan }
  end

  -- Quota.keepLedger has the ledger saved, for as long as a charge made now would be.
  function Quota.keepLedger(record, limit)
    record.ledger.expires = select(4, periods(record, limit))
  end

  -- Quota.add charges units to the period of an instant, if that is still kept. With
  -- a plan, they come from a request at that instant, whose terms replace older ones.
  function Quota.add(record, limit, units, at, plan)
    local own = Quota.inOwnPeriods(record, limit)
    local before, start = counted(record, own)
    local present, previous = Quota.terms(record, own)
    if own ~= limit then
      record.ledger.moved = { before = before, start = start, finish = (select(3, periods(record, limit))) }
    end
    local terms = plan and { at = at, size = limit.size, plan = plan }
    Quota.charge(record, limit, at >= start and units or 0)
    if at >= start then
      present = terms and at >= present.at and terms or present
    elseif at >= before then
      previous = terms and at >= previous.at and terms or previous
      record.previous = min(max(record.previous + units, 0), MAX_SIZE)
    end
    if present.size ~= limit.size then
      record.limit = limits[pack(LIMIT, QUOTA_KIND, present.size, limit.count, limit.period)]
    end
    record.ledger.newest, record.ledger.older = present, previous
    Quota.keepLedger(record, limit)
  end

  function Quota.adjust(record, limit, by)
    Quota.add(record, limit, by, record.now)
  end

  function Quota.adjustPrevious(record, limit, by)
    Quota.add(record, limit, by, select(2, counted(record, limit)) - 1)
  end

  -- Quota.report marks the claim's thresholds that the settled use has newly reached, and
  -- returns them. A change that is sent again reports again, as its reply may have been lost.
  function Quota.report(record, claim)
    local ledger, size, limit = record.ledger, record.limit.size, claim.limit
    local last, used, from = ledger.reached, Quota.settled(record, limit), 0
    if last and last.at >= select(2, counted(record, limit)) and not (limit.endless and size > last.size) then
      from = last.share
      if claim.number > 0 and last.writer == claim.writer and last.number == claim.number then
        from, last.share = last.from, last.from
      end
    end
    local to = from
    for _, share in ipairs(numbers(claim.thresholds, 1)) do
      local level, remainder = multiplyDivide(size, share, WHOLE)
      to = share > to and used >= min(level + min(remainder, 1), MAX_SIZE) and share or to
    end
    if to > from then
      ledger.reached = { share = to, at = record.now, size = size, from = from, writer = claim.writer, number = claim.number }
      Quota.keepLedger(record, limit)
    end
    return pack(THRESHOLDS, from, to, used, size, (Quota.starts(record, limit)))
  end

  -- Quota.periodStart returns the start of the period that holds an instant. Without
  -- a calendar, it tells only whether that is later than the record's period.
  function Quota.periodStart(record, limit, at)
    if limit.bounds then
      return (select(2, counted(record, limit, at)))
    end
    return at >= record.finish and record.finish or 0
  end

  -- Quota.settle takes a refund from the period that was charged.
  function Quota.settle(record, limit, receipt, refund)
    local before, start = counted(record, limit, record.stamp)
    if receipt.at >= start then
      record.used = max(record.used - refund, 0)
    elseif receipt.at >= before then
      record.previous = max(record.previous - refund, 0)
    end
  end

  function Quota.lifetime(record)
    return record.used + record.previous > 0 and record.nextFinish - record.stamp or 0,
      record.limit.endless and 0 or record.nextFinish - record.finish
  end

  function Quota.save(record, head, expires)
    local value = head .. pack(USAGE, record.used, record.previous, record.finish, record.nextFinish)
    if record.limit.endless and record.used + record.previous > 0 then
      call('SET', record.key, value)
    else
      call('SET', record.key, value, 'PXAT', expires)
    end
  end
end

