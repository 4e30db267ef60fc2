-- A record is a key's value, decoded. Each is read once, and written once when
-- the script ends.

-- limits decodes each limit once, so equal limits are one table.
local limits = setmetatable({}, { __index = function(known, encoded)
  local kind, size, count, period = unpack(LIMIT, encoded)
  kind = kind == BUCKET and Bucket or Window
  known[encoded] = { kind = kind, size = size, count = count, period = period, encoded = encoded }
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
  local value = try('GETRANGE', key, '0', LAST_FIXED_BYTE)
  if value == '' then
    return { key = key, now = now }
  elseif value.err and not value.err:find('WRONGTYPE', 1, true) then
    error(value)
  elseif not readable(value) then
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

-- saveAll writes every changed record, or deletes it if it is as good as new.
local function saveAll()
  for i = 1, #changed do
    local record = changed[i]
    local limit = record.limit
    local last = max(record.stamp + limit.kind.lifetime(record), record.bannedUntil, record.keptUntil)
    if last <= record.now then
      call('DEL', record.key)
    else
      local head = pack(HEAD, FORMAT, limit.encoded, record.stamp, record.bannedUntil, record.keptUntil,
        record.refusals, #record.label, record.label)
      limit.kind.save(record, head, expiry(last))
    end
  end
end
