-- This is a script of its own. ARGV has a node's new mark, and for how many milliseconds to
-- keep it. A mark never goes back, or a write that arrives late would look like lost data.
local stored = redis.call('GETRANGE', KEYS[1], '0', '-1')
local newest = (tonumber(stored) or 0) > tonumber(ARGV[1]) and stored or ARGV[1]
return redis.call('SET', KEYS[1], newest, 'PX', ARGV[2])
