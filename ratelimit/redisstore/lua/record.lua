-- A record is all that is known of one key in one zone, and is one string in
-- Redis: a head, then what its kind of limit stores. Each is read once, and
-- written once when the script ends.
local FORMAT = 1
local HEAD = '<Bc25ddddBc0' -- format, limit, stamp, bannedUntil, keptUntil, refusals, label
local LAST_FIXED_BYTE = '337' -- of the longest head and the counters after it
local SECOND = 1000000

local time = call('TIME')
local now = time[1] * SECOND + time[2]

-- limits decodes each limit once, so equal limits are one table.
local limits = setmetatable({}, { __index = function(known, encoded)
  local kind, size, count, period = unpack('<Bddd', encoded)
  known[encoded] = { kind = kind == 1 and Bucket or Window, size = size, count = count, period = period, encoded = encoded }
  return known[encoded]
end })

local records, changed = {}, {}

-- forget makes a record as good as new.
local function forget(record, limit)
  record.known, record.rewrite, record.limit, record.stamp = false, true, limit, record.now
  record.bannedUntil, record.keptUntil, record.refusals, record.label = 0, 0, 0, ''
  limit.kind.clear(record)
end

local function read(key)
  local value = redis.pcall('GETRANGE', key, '0', LAST_FIXED_BYTE)
  if value == '' then
    return { key = key, now = now }
  elseif type(value) == 'table' then
    if not value.err:find('WRONGTYPE', 1, true) then
      error(value)
    end
    return nil
  elseif value:byte() ~= FORMAT then
    return nil
  end
  local _, limit, stamp, bannedUntil, keptUntil, refusals, label, position = unpack(HEAD, value)
  local record = {
    key = key, known = true, limit = limits[limit], stamp = stamp, label = label,
    bannedUntil = bannedUntil, keptUntil = keptUntil, refusals = refusals,
    now = now > stamp and now or stamp, -- a clock that steps back grants nothing
  }
  record.limit.kind.load(record, value, position)
  return record
end

-- open returns the record of a key, or nil if it has another format. A new key
-- starts under the given limit.
local function open(key, limit)
  local record = records[key] or read(key)
  if record and not record.known then
    forget(record, limit)
  end
  records[key] = record
  return record
end

local function touch(record)
  record.known = true
  if not record.changed then
    record.changed, changed[#changed + 1] = true, record
  end
end

-- saveAll writes every changed record, with the second at which it expires.
local function saveAll()
  local digits = {} -- Redis would print some large numbers with an exponent
  for i = 1, #changed do
    local record = changed[i]
    local limit = record.limit
    local last = max(record.stamp + limit.kind.lifetime(record), record.bannedUntil, record.keptUntil)
    if last <= record.now then
      call('DEL', record.key)
    else
      local second = (last - last % SECOND) / SECOND + 2
      digits[second] = digits[second] or string.format('%.0f', second)
      local head = pack(HEAD, FORMAT, limit.encoded, record.stamp, record.bannedUntil, record.keptUntil,
        record.refusals, #record.label, record.label)
      limit.kind.save(record, head, digits[second])
    end
  end
end
