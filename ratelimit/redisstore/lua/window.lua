-- A sliding window is stored as marks in order of time. A mark holds an instant,
-- and the running total of events up to it, so any span is counted by a search.
-- Totals wrap around at EXACT: only differences are used.
--
-- Marks from record.first up to record.stop are live, and record.base is the
-- total before them. They are read one at a time, and those from record.unsaved
-- on are yet to be written.
local Window = { format = 1, size = COUNTERS_SIZE }
kinds[WINDOW] = Window

local MERGE_SLOTS = 1000 -- marks that a window may add to EXACT_MARKS: one for each slot
local REFUND_MARKS = 500 -- later marks that a refund keeps apart

function Window.define()
  local function readMarks(record, from, stop)
    if from >= stop then
      return ''
    end
    work = work + CALL_WORK
    return call('GETRANGE', record.key,
      format('%d', record.offset + from * MARK_SIZE), format('%d', record.offset + stop * MARK_SIZE - 1))
  end

  local function mark(record, i)
    if not record.instants[i] then
      record.instants[i], record.totals[i] = unpack(MARK, readMarks(record, i, i + 1))
    end
    return record.instants[i], record.totals[i]
  end

  local function totalBefore(record, i)
    if i == record.first then
      return record.base
    end
    local _, total = mark(record, i - 1)
    return total
  end

  -- search returns the index of the first live mark that passes the test, as all
  -- after it must. It looks near the oldest first.
  local function search(record, test)
    local low, high, step = record.first, record.stop, 1
    while low < high do
      local i = min(low + step - 1, (divide(low + high, 2)))
      if test(mark(record, i)) then
        high = i
      else
        low, step = i + 1, step * 2
      end
    end
    return low
  end

  local function firstAfter(record, instant)
    return search(record, function(at) return at > instant end)
  end

  local function putMark(record, i, at, total)
    record.instants[i], record.totals[i] = at, total % EXACT
    record.unsaved = min(record.unsaved, i)
  end

  local function slotWidth(limit)
    return max(divide(limit.period, MERGE_SLOTS), 1)
  end

  -- slotStart returns the earliest instant that merging can move up to the given one.
  local function slotStart(limit, instant)
    return instant - instant % slotWidth(limit)
  end

  function Window.clear(record)
    record.base, record.total, record.first, record.stop = 0, 0, 0, 0
    record.instants, record.totals, record.unsaved = {}, {}, 0
  end

  function Window.load(record, value, position)
    record.base, record.total, record.first, record.stop = unpack(COUNTERS, value, position)
    record.instants, record.totals, record.unsaved = {}, {}, record.stop
    record.offset = position - 1 + COUNTERS_SIZE
    work = work + record.stop / 32 -- saving may copy them all
  end

  function Window.used(record, limit)
    return (record.total - totalBefore(record, firstAfter(record, record.now - limit.period))) % EXACT
  end

  function Window.settled(record, limit)
    return max(Window.used(record, limit) - openSince(record, record.now - limit.period + 1), 0)
  end

  function Window.refill(_, limit)
    return limit.period
  end

  function Window.wait(record, limit, n)
    if Window.used(record, limit) <= n then
      return 0
    end
    local last = search(record, function(_, total) return (record.total - total) % EXACT <= n end)
    return mark(record, last) + limit.period - record.now
  end

  function Window.charge(record, limit, cost)
    local now = record.now
    local first = firstAfter(record, now - max(limit.period, record.limit.period))
    record.base, record.first = totalBefore(record, first), first

    -- Merging moves the newest mark up to now, which can only delay its expiry.
    local live = record.stop - first
    if live == 0 or mark(record, record.stop - 1) < (live < EXACT_MARKS and now or slotStart(limit, now)) then
      record.stop = record.stop + 1
    end
    cost = min(cost, EXACT - 1 - (record.total - record.base) % EXACT) -- no debt wraps around
    record.total = (record.total + cost) % EXACT
    putMark(record, record.stop - 1, now, record.total)
    record.limit, record.stamp = limit, now
  end

  -- Window.settle takes events from the mark of the charge, which merging may have
  -- moved within its slot. If that is gone, the marks that follow are left alone.
  --
  -- Every later total changes too. If there are many, the later marks are merged
  -- into their slots, so that the next refund finds few.
  function Window.settle(record, limit, receipt, refund)
    if refund == 0 or record.now - receipt.at >= record.limit.period then
      return
    end
    local from = firstAfter(record, receipt.at - 1)
    if from == record.stop then
      return
    end
    local at, total = mark(record, from)
    if slotStart(limit, at) > receipt.at then
      return
    end
    local held = (total - totalBefore(record, from)) % EXACT
    local taken, merging = min(refund, held), record.stop - from > REFUND_MARKS
    local instants, totals, unsaved, width = record.instants, record.totals, record.unsaved, slotWidth(limit)
    local saved, to, slotEnd = readMarks(record, from, unsaved), from - 1, 0
    for i = refund >= held and from + 1 or from, record.stop - 1 do
      if i < unsaved then
        at, total = unpack(MARK, saved, (i - from) * MARK_SIZE + 1)
      else
        at, total = instants[i], totals[i]
      end
      if at >= slotEnd then
        to, slotEnd = to + 1, merging and at - at % width + width or 0
      end
      instants[to], totals[to] = at, (total - taken) % EXACT
    end
    work = work + record.stop - from
    record.total, record.stop, record.unsaved = (record.total - taken) % EXACT, to + 1, min(unsaved, from)
    record.rewrite = record.rewrite or merging
  end

  -- Window.adjust takes back the oldest events, since the newest may be open reservations.
  function Window.adjust(record, limit, by)
    if by > 0 then
      return Window.charge(record, limit, by)
    end
    local base = totalBefore(record, firstAfter(record, record.now - limit.period)) - by
    local left = (record.total - base) % EXACT
    record.first, record.base = search(record, function(_, total) return (record.total - total) % EXACT < left end), base % EXACT
  end

  function Window.lifetime(record)
    return record.stop > record.first and record.limit.period or 0, record.limit.period
  end

  -- Window.save writes what changed. Once most marks are dead it writes the value
  -- anew without them.
  function Window.save(record, head, expires)
    local first, stop = record.first, record.stop
    local from, marks = max(record.unsaved, first), {}
    for i = from, stop - 1 do
      marks[i - from + 1] = pack(MARK, record.instants[i], record.totals[i])
    end
    marks = table.concat(marks)

    if record.rewrite or first > stop - first then
      local counters = pack(COUNTERS, record.base, record.total, 0, stop - first)
      call('SET', record.key, head .. counters .. readMarks(record, first, from) .. marks, 'PXAT', expires)
      return
    end
    call('SETRANGE', record.key, 0, head .. pack(COUNTERS, record.base, record.total, first, stop))
    if from < stop then
      call('SETRANGE', record.key, record.offset + from * MARK_SIZE, marks)
    end
    call('PEXPIREAT', record.key, expires)
  end
end

