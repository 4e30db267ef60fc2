-- The script runs a batch of calls. Each ARGV but the last is a call: an
-- operation, how many of KEYS it takes, and its claims. The last ARGV is the
-- time, or empty if the script is to ask for it. The reply has a string or an
-- error for each call, or nil for one that must be sent again.
local CALL = '<BI4'
local PLAIN = 0 -- the operation of a lone claim that asks for nothing special
local PLAIN_CALL = '<BI4xc25Bd' -- its start: operation, keys, limit, flags, cost
local LIMIT = '<Bddd' -- kind, size, count, period
local BUCKET, WINDOW = 1, 2
local QUOTA = 16 -- the highest flag of a plain claim
local OK, CHARGED = 1, 2 -- the lowest flags of its outcome
local OUTCOME = '<Bdddddddd' -- flags, wait, remaining, reset, ban left, and the receipt: at, owed, part, epoch

-- What a key has used in a zone is one string in Redis: a head, then what its
-- kind of limit stores. Each kind has the format of the release that added it.
local HEAD = '<Bc25ddddBc0' -- format, limit, stamp, bannedUntil, keptUntil, refusals, label
local DEBT = '<dd' -- a bucket's: owed, part
local COUNTERS = '<ddI4I4' -- a window's: base, total, first, stop; its marks follow
local MARK = '<dd' -- instant, running total
local HEAD_SIZE, DEBT_SIZE, COUNTERS_SIZE, MARK_SIZE = 59, 16, 24, 16 -- the head's without the label, whose length ends it
local LAST_FIXED_BYTE = '345' -- of the longest head and what follows it, but for marks
local EXACT_MARKS = 10000 -- instants that a window keeps apart

-- Lua's numbers are doubles, which hold whole numbers exactly up to 2^53. Every
-- number here is whole, and no larger than EXACT unless it is an instant, so
-- that the sum of two is exact too. Times are in microseconds.
local EXACT = 2 ^ 52
local NEVER = EXACT
local SECOND = 1000000
local ENDLESS = 2 ^ 32 * SECOND -- the instant at which a lifetime's one period ends

local call, try, pack, unpack = redis.call, redis.pcall, struct.pack, struct.unpack
local KEYS, ARGV, byte, format = KEYS, ARGV, string.byte, string.format

local calls, replies = #ARGV - 1, {}
local now = ARGV[calls + 1]
if now == '' then
  local time = call('TIME')
  now = time[1] * SECOND + time[2]
else
  now = unpack('<d', now)
end

-- Keys expire in steps, a second after the step in which they become as good as
-- new. So most charges can leave the expiry alone, which costs far less.
local EXPIRY_STEP = 5 * SECOND

-- expiry returns a Unix time in milliseconds. It is text, since Redis would print
-- some numbers with an exponent.
local function expiry(instant)
  local seconds = (instant - instant % EXPIRY_STEP + EXPIRY_STEP + SECOND) / SECOND
  return format('%d%03d000', seconds / 1000, seconds % 1000) -- far faster than %f, and each part fits 32 bits
end

