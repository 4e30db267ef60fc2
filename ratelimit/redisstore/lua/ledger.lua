-- A quota's ledger is what format 2 has no room for. It is a further string, which
-- a release that knows only format 2 never sees. It has the terms of the key's two
-- periods, and the charges that their writers may still ask about.
--
-- A writer is a process. It numbers its charges, and tells with each call the
-- lowest number on this key that it has no answer for: its floor. So a charge that
-- is sent again, or that arrives after its writer has cancelled it, is recognised.
--
-- In format 4, a part about the key's own periods and its thresholds comes before the writers.
local LEDGER_FORMAT, ACCOUNT_FORMAT = 3, 4
local LEDGER = '<BddBc0ddBc0' -- format; then at, size and plan of the newest terms and of the ones before
local LEDGER_ACCOUNT = '<Bc0ddddddddd' -- calendar; moved: before, start, finish; reached: share, at, size, from, writer, number
local WRITER = '<ddddI4c0' -- id, when it last wrote, floor, highest number, charges
local CHARGE, CHARGE_SIZE = '<ddd', 24 -- number, at, units

-- Past USUAL_WRITERS, a writer that has been silent for WRITER_KEPT is dropped.
local USUAL_WRITERS, WRITER_KEPT = 4, 86400 * SECOND

local readLedger, saveLedger, writerOf, findCharge, noteCharge

local function defineLedger()
  local function decodeLedger(ledger, value)
    local newest, older, _, position = ledger.newest, ledger.older
    _, newest.at, newest.size, newest.plan, older.at, older.size, older.plan, position = unpack(LEDGER, value)
    if byte(value) == ACCOUNT_FORMAT then
      local m, r = {}, {}
      ledger.calendar, m.before, m.start, m.finish, r.share, r.at, r.size, r.from, r.writer, r.number, position = unpack(LEDGER_ACCOUNT, value, position)
      ledger.moved, ledger.reached = m.finish > 0 and m or nil, r.share > 0 and r or nil
    end
    while position <= #value do
      local w = {}
      w.id, w.seen, w.floor, w.highest, w.charges, position = unpack(WRITER, value, position)
      ledger[#ledger + 1] = w
    end
  end

  -- readLedger sets record.ledger, and reports whether it could be read.
  function readLedger(record, key)
    local value = try('GETRANGE', key, '0', '-1')
    local ledger = { key = key, calendar = '', newest = { at = 0, size = 0, plan = '' }, older = { at = 0, size = 0, plan = '' } }
    if value ~= '' and (value.err or byte(value) ~= LEDGER_FORMAT and byte(value) ~= ACCOUNT_FORMAT or not pcall(decodeLedger, ledger, value)) then
      return false
    end
    record.ledger, work = ledger, work + #ledger
    return true
  end

  function saveLedger(record)
    local ledger = record.ledger
    local newest, older, spare = ledger.newest, ledger.older, #ledger - USUAL_WRITERS
    local version = (ledger.calendar ~= '' or ledger.moved or ledger.reached) and ACCOUNT_FORMAT or LEDGER_FORMAT
    local value = { pack(LEDGER, version, newest.at, newest.size, #newest.plan, newest.plan, older.at, older.size, #older.plan, older.plan) }
    if version == ACCOUNT_FORMAT then
      local m = ledger.moved or { before = 0, start = 0, finish = 0 }
      local r = ledger.reached or { share = 0, at = 0, size = 0, from = 0, writer = 0, number = 0 }
      value[2] = pack(LEDGER_ACCOUNT, #ledger.calendar, ledger.calendar, m.before, m.start, m.finish, r.share, r.at, r.size, r.from, r.writer, r.number)
    end
    for _, w in ipairs(ledger) do
      if spare > 0 and now - w.seen > WRITER_KEPT then
        spare = spare - 1
      else
        value[#value + 1] = pack(WRITER, w.id, w.seen, w.floor, w.highest, #w.charges, w.charges)
      end
    end
    local unused = ledger.expires >= ENDLESS and record.used == 0
    setUntil(ledger.key, table.concat(value), unused and now + WRITER_KEPT or ledger.expires)
  end

  -- writerOf returns the claim's writer, without the charges that it is done with.
  function writerOf(claim)
    local ledger, i = claim.record.ledger, 1
    while ledger[i] and ledger[i].id ~= claim.writer do
      i = i + 1
    end
    local w, position = ledger[i] or { id = claim.writer, floor = 0, highest = 0, charges = '' }, 1
    ledger[i], w.seen, w.floor = w, now, max(w.floor, claim.floor)
    while position < #w.charges and unpack('<d', w.charges, position) < w.floor do
      position = position + CHARGE_SIZE
    end
    w.charges = w.charges:sub(position)
    return w
  end

  -- findCharge returns the instant and the units of the claim's charge, and its
  -- position. For one that is below the floor it returns only false.
  function findCharge(w, claim)
    if claim.number < w.floor then
      return false
    end
    for position = 1, claim.number <= w.highest and #w.charges or 0, CHARGE_SIZE do
      local number, at, units = unpack(CHARGE, w.charges, position)
      if number == claim.number then
        return at, units, position
      end
    end
    return nil
  end

  -- noteCharge records the claim's charge, in place of the one at a position if given.
  function noteCharge(w, claim, at, units, position)
    position = position or #w.charges + 1
    w.charges = w.charges:sub(1, position - 1) .. pack(CHARGE, claim.number, at, units) .. w.charges:sub(position + CHARGE_SIZE)
    w.highest = max(w.highest, claim.number)
  end
end

