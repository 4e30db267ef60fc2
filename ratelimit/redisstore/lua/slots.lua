-- The slots of a key are stored as what each node holds of them.
--
-- A node numbers its calls. With each it tells its floor, the lowest number on this key that
-- it has no answer for, and all that it holds from calls below that. The script adds what
-- it has granted from the floor on. So a release is any later call, and no call that is
-- lost, late or out of order leaves the count wrong. Nor does a server that has lost the key.
--
-- A node's lease is not stored here, or it would have to be renewed for each key. Each
-- call brings the ids that its node last saw in the roster, and a time: a node that is not
-- among them, and has not called since, is dead.
local SLOTS_KIND = 3
local Slots = { format = 5, size = 20 }
kinds[SLOTS_KIND] = Slots

local POOL = '<ddI4c0' -- see pool.lua: virtual time, when it was last shared, services; the holders follow
local HOLDER = '<dddddddddI4c0I4c0' -- id, number, floor, held, granted, stamp, wants, since, turn, grants, offer
local GRANT, GRANT_SIZE = '<dd', 16 -- number, units; they are in order, and granted is their sum
local OFFER, FIRST_FLOW = '<dd', 17 -- in a pool: the usual time, and the node's number of slots
local LEASES = '<dddddI4c0' -- what follows a claim on slots: node, number, floor, held, deadBefore, live

-- A node whose requests wait has wants, since some time. When a slot may be free for it,
-- it is told so, and its turn begins. It loses its place unless it calls within TURN.
local TURN = 250000

-- Nodes write a key that they hold at least once an hour. One that they have left stays
-- for long enough to recognise late calls.
local HELD_KEPT, IDLE_KEPT = 7200 * SECOND, 60 * SECOND

function Slots.define()
  local function unitsOf(holder)
    return holder.held + holder.granted
  end

  function Slots.clear(record)
    record.holders, record.virtual, record.sharedAt, record.services, record.owed = {}, 0, 0, '', 0
  end

  function Slots.load(record, value, position)
    if #value > tonumber(LAST_FIXED_BYTE) then
      value = call('GETRANGE', record.key, '0', '-1')
    end
    Slots.clear(record)
    record.virtual, record.sharedAt, record.services, position = unpack(POOL, value, position)
    while position <= #value do
      local h = {}
      h.id, h.number, h.floor, h.held, h.granted, h.stamp, h.wants, h.since, h.turn, h.grants, h.offer, position = unpack(HOLDER, value, position)
      record.holders[#record.holders + 1] = h
    end
    work = work + #value / 32
  end

  function Slots.used(record)
    local used = 0
    for _, holder in ipairs(record.holders) do
      used = used + unitsOf(holder)
    end
    return used
  end

  Slots.settled = Slots.used

  function Slots.wait()
    return 0
  end

  -- Slots.tell begins a holder's turn, and returns how long that still lasts.
  function Slots.tell(record, holder)
    if holder.turn == 0 then
      holder.turn, record.wakes = record.now, true
    end
    return holder.turn + TURN - record.now
  end

  function Slots.tellOthers(record, own)
    for _, holder in ipairs(record.holders) do
      if holder ~= own and holder.wants > 0 then
        Slots.tell(record, holder)
      end
    end
  end

  -- Slots.want notes how many slots a holder waits for. It keeps its place.
  function Slots.want(record, holder, wants)
    holder.since, holder.wants, holder.turn = holder.wants > 0 and holder.since or record.now, wants, 0
  end

  -- prune drops the holders that are dead or idle, and returns that of the claim's node.
  local function prune(record, claim)
    local kept, own, live = {}, nil, nil
    for _, h in ipairs(record.holders) do
      if h.turn > 0 and record.now - h.turn >= TURN and h.id ~= claim.node then
        h.wants, h.turn = 0, 0
      end
      local gone = record.now - h.stamp > IDLE_KEPT and h.wants == 0 and unitsOf(h) == 0
      if h.stamp <= claim.deadBefore and h.id ~= claim.node then
        if not live then
          live = {}
          for _, id in ipairs(numbers(claim.live, 1)) do
            live[id] = true
          end
        end
        gone = gone or not live[h.id]
      end
      if not gone then
        kept[#kept + 1], own = h, h.id == claim.node and h or own
      end
    end
    record.holders = kept
    return own
  end

  -- Slots.enter takes in what a claim's node holds, and sets claim.holder. It reports
  -- false if the node has given up waiting for this call.
  function Slots.enter(record, claim)
    local before = Slots.used(record)
    local own = prune(record, claim)
    if claim.call == 0 then -- an operator's
      return true
    elseif not own then
      own = { id = claim.node, number = 0, floor = 0, held = 0, granted = 0, wants = 0, since = 0, turn = 0, grants = '', offer = '' }
      record.holders[#record.holders + 1] = own
    end
    if claim.call > own.number then
      local position = 1
      while position < #own.grants and unpack(GRANT, own.grants, position) < claim.floor do
        own.granted, position = own.granted - select(2, unpack(GRANT, own.grants, position)), position + GRANT_SIZE
      end
      own.number, own.floor, own.held = claim.call, claim.floor, claim.held
      own.grants = position > 1 and own.grants:sub(position) or own.grants
    end
    claim.holder, claim.freed, own.stamp, record.stamp = own, Slots.used(record) < before, record.now, record.now
    return claim.call >= own.floor
  end

  -- Slots.fit decides whether a key has used no more than room, counting the requests that
  -- wait ahead of the claim. One that may wait also yields to nodes that have waited longer.
  function Slots.fit(record, claim, room, mayWait)
    local own, used, earlier = claim.holder, Slots.used(record) + claim.ahead, {}
    local wanted = used
    for _, h in ipairs(record.holders) do
      if mayWait and h ~= own and h.wants > 0 and (own.wants == 0 or h.since < own.since) then
        earlier[#earlier + 1], wanted = h, wanted + h.wants
        room = h.offer ~= '' and min(room, select(2, unpack(OFFER, h.offer)) - claim.cost) or room
      end
    end
    -- A slot that another node holds may be free already, with the news on its way.
    claim.ok = wanted <= room
    claim.pending = not claim.ok and mayWait and unitsOf(own) + claim.ahead <= room
    for _, h in ipairs(not claim.ok and used <= room and earlier or {}) do
      claim.wait = max(claim.wait, Slots.tell(record, h))
    end
    claim.wait = claim.pending and claim.wait or 0
  end

  function Slots.grant(record, claim, units)
    local own = claim.holder
    local before = #own.grants
    while before > 0 and unpack(GRANT, own.grants, before - GRANT_SIZE + 1) > claim.call do
      before = before - GRANT_SIZE
    end
    local grant = pack(GRANT, claim.call, units)
    own.grants = before == #own.grants and own.grants .. grant or own.grants:sub(1, before) .. grant .. own.grants:sub(before + 1)
    own.granted, record.limit = own.granted + units, claim.limit
  end

  -- Slots.leave follows a decision. A node that has had its turn goes to the back.
  function Slots.leave(record, claim, charged)
    local own = claim.holder
    if claim.deferred then
      Slots.want(record, own, claim.ahead > 0 and own.wants > 0 and own.wants or claim.cost)
    elseif charged and claim.ahead == 0 and own.wants > 0 and own.offer == '' then
      own.wants, own.turn, claim.freed = 0, 0, true
    end
    if claim.freed and Slots.used(record) < claim.ceiling then
      Slots.tellOthers(record, own)
    end
  end

  function Slots.lifetime(record)
    return Slots.used(record) > 0 and HELD_KEPT or #record.holders > 0 and IDLE_KEPT or 0, 0
  end

  function Slots.save(record, head, expires)
    local value = { head, pack(POOL, record.virtual, record.sharedAt, #record.services, record.services) }
    for i, h in ipairs(record.holders) do
      value[i + 2] = pack(HOLDER, h.id, h.number, h.floor, h.held, h.granted, h.stamp, h.wants, h.since, h.turn, #h.grants, h.grants, #h.offer, h.offer)
    end
    call('SET', record.key, table.concat(value), 'PXAT', expires)
    if record.wakes then -- a node that may not subscribe asks again by itself
      try('PUBLISH', record.key:sub(1, record.key:find('1:{', 1, true) - 1) .. 'slots', record.key)
    end
  end
end

