-- This is a script of its own. It renews the lease of a node, and with that of all its
-- slots. ARGV has the node's id, the lease's length, and the time if that cannot be read.
-- The reply is whether the node was listed, the time, and the ids of the live nodes.
local FORMAT, ENTRY, ENTRY_SIZE = 5, '<dd', 16 -- each entry is an id and the end of its lease

local node, lease = struct.unpack('<dd', ARGV[1])
local now = ARGV[2] ~= '' and struct.unpack('<d', ARGV[2])
if not now then
  local time = redis.call('TIME')
  now = time[1] * 1000000 + time[2]
end

local value = redis.call('GETRANGE', KEYS[1], '0', '-1')
if value ~= '' and (value:byte() ~= FORMAT or #value % ENTRY_SIZE ~= 1) then
  return redis.error_reply('FORMAT unknown')
end
local entries, ids, listed = { string.char(FORMAT), struct.pack(ENTRY, node, now + lease) }, { struct.pack('<d', node) }, 0
for position = 2, #value, ENTRY_SIZE do
  local id, ends = struct.unpack(ENTRY, value, position)
  if ends > now and id == node then
    listed = 1
  elseif ends > now then
    entries[#entries + 1], ids[#ids + 1] = struct.pack(ENTRY, id, ends), struct.pack('<d', id)
  end
end
-- It outlasts the records of slots, so that a full server evicts it after them.
redis.call('SET', KEYS[1], table.concat(entries), 'PX', '86400000')
return struct.pack('<Bd', listed, now) .. table.concat(ids)
