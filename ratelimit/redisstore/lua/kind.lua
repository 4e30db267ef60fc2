-- A kind of limit is a table, in a file of its own, with these members:
--
--   format, size   the format of its values, and the bytes that follow their head
--   define()       makes the rest, when a script first meets the kind: each run of
--                  a script makes its functions anew, which takes much of its time
--   clear(record), load(record, value, position), save(record, head, expires)
--   used(record, limit)       the whole units taken, as the limit counts them
--   settled(record, limit)    those without the open reservations
--   wait(record, limit, n)    how long until at most n units are used
--   refill(record, limit, n)  how long until n units that are taken now come back
--   charge(record, limit, cost, open, overdue)  which also sets limit and stamp
--   settle(record, limit, receipt, refund)      ends a charge made under the limit
--   adjust(record, limit, by)  changes what is used, by no less than minus what is settled
--   lifetime(record)  how long after its stamp the record is as good as new, and
--                     how long that would be if it had used all of its limit
--
-- Slots are charged and settled in a way of their own: see slots.lua.
local kinds = {}

-- numbers decodes the doubles of a string, from a position to its end or to another.
local function numbers(text, position, last)
  local list = {}
  for i = position, last or #text, 8 do
    list[#list + 1] = unpack('<d', text, i)
  end
  return list
end

-- limits gives the table of an encoded limit: see record.lua.
local limits, LIMIT_SIZE = {}, 25

-- setUntil writes a value that expires after an instant. From ENDLESS on, it never does.
local function setUntil(key, value, instant)
  if instant >= ENDLESS then
    call('SET', key, value)
  else
    call('SET', key, value, 'PXAT', expiry(instant))
  end
end

-- work counts what the script has done, in units of about a microsecond. Past
-- MAX_WORK it starts no further call, so that it never holds the server for long.
local work, CALL_WORK, MAX_WORK = 0, 3, 2000

