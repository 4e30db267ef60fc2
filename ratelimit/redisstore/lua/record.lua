-- A record is a key's value, decoded. Each is read once, and written once when
-- the script ends.

-- limits decodes each limit once, so equal limits are one table.
setmetatable(limits, { __index = function(known, encoded)
  local kind, size, count, period = unpack(LIMIT, encoded)
  if not kinds[kind].used then
    kinds[kind].define()
  end
  local limit = {
    kind = kinds[kind], size = size, count = count, period = period, encoded = encoded:sub(1, LIMIT_SIZE), sent = encoded,
    bounds = #encoded > LIMIT_SIZE and numbers(encoded, LIMIT_SIZE + 1, LIMIT_SIZE + BOUNDS_SIZE),
    offset = #encoded > LIMIT_SIZE + BOUNDS_SIZE and unpack('<d', encoded, LIMIT_SIZE + BOUNDS_SIZE + 1) or 0,
    endless = kind == QUOTA_KIND and count == LIFETIME,
  }
  known[encoded] = limit
  return limit
end })

local records, changed = {}, {}

-- forget makes a record as good as new.
local function forget(record, limit)
  record.known, record.rewrite, record.limit, record.stamp = false, true, limit, record.now
  record.bannedUntil, record.keptUntil, record.refusals, record.label = 0, 0, 0, ''
  limit.kind.clear(record)
end

local function read(key)
  local value = try('GETRANGE', key, '0', LAST_FIXED_BYTE)
  if value == '' then
    return { key = key, now = now }
  elseif value.err and not value.err:find('WRONGTYPE', 1, true) then
    error(value)
  end
  local kind = #value >= HEAD_SIZE and kinds[byte(value, 2)]
  if not kind or byte(value) ~= kind.format and byte(value) ~= kind.endlessFormat or #value < HEAD_SIZE + byte(value, HEAD_SIZE) + kind.size then
    return nil
  end
  local _, limit, stamp, bannedUntil, keptUntil, refusals, label, position = unpack(HEAD, value)
  local record = {
    key = key, known = true, limit = limits[limit], stamp = stamp, label = label,
    bannedUntil = bannedUntil, keptUntil = keptUntil, refusals = refusals,
    now = now > stamp and now or stamp, -- a clock that steps back grants nothing
  }
  kind.load(record, value, position)
  return record
end

-- open returns the record of a key, with its notes, its ledger and its terms if they are
-- named. It returns nil if any has another format. A new key starts under the given limit.
local function open(key, notesKey, ledgerKey, termsKey, limit)
  local record = records[key] or read(key)
  if record and not record.known then
    forget(record, limit)
  end
  records[key] = record
  if record and notesKey and not record.notes and not readNotes(record, notesKey) then
    return nil
  elseif record and ledgerKey and not record.ledger and not readLedger(record, ledgerKey) then
    return nil
  elseif record and termsKey and not record.terms and not readTerms(record, termsKey) then
    return nil
  end
  return record
end

local function touch(record)
  record.known = true
  if not record.changed then
    record.changed, changed[#changed + 1] = true, record
  end
end

-- needed returns the instant from which a record is as good as new, and how long
-- its limit takes to forget a key that has used all of it.
local function needed(record)
  local lifetime, longest = record.limit.kind.lifetime(record)
  return max(record.stamp + lifetime, record.bannedUntil, record.keptUntil), longest
end

-- saveAll writes every changed record, or deletes it if it is as good as new.
--
-- A server that is short of memory can evict the keys that expire first. So a key
-- that was refused or banned outlasts any that is charged while it is needed.
local function saveAll()
  for i = 1, #changed do
    local record = changed[i]
    local limit, last, longest = record.limit, needed(record)
    if last <= record.now then
      call('DEL', record.key)
    else
      local head = pack(HEAD, limit.endless and limit.kind.endlessFormat or limit.kind.format, limit.encoded, record.stamp, record.bannedUntil, record.keptUntil,
        record.refusals, #record.label, record.label)
      local throttled = record.refusals > 0 or record.bannedUntil > record.now
      limit.kind.save(record, head, expiry(throttled and last + longest or last))
    end
    if record.terms and record.terms.stored .. record.terms.text ~= '' then
      saveTerms(record, last)
    end
    if record.notes and record.notes.changed then
      saveNotes(record)
    end
    if record.ledger and record.ledger.expires then
      saveLedger(record)
    end
  end
end

