-- A pool is slots that many clients share. Each node offers its flows: the clients that
-- wait or run there. A flow's service is the slot time that it has had over all nodes,
-- divided by its weight, and each free slot goes to the flow with the least.
--
-- This is self-clocked fair queueing. A slot that is in use counts ahead for a usual
-- request's time, and a flow that begins to wait starts at the virtual time, which is the
-- level of the last one to get a slot.
local FLOW, FLOW_SIZE = '<dddd', 32 -- id, weight, running, waiting; an offer has these from FIRST_FLOW on
local SERVICE, SERVICE_SIZE = '<dd', 16 -- id, service

-- One call gives out at most MAX_GRANTS slots, and MAX_IDLE flows keep a debt while they are away.
local MAX_GRANTS, MAX_IDLE = 64, 64

local function definePool()
  -- flowsOf returns the flows of all offers as a list and by id, their usual time, and the
  -- least number of slots of a node that waits. So while a change rolls out, none starves.
  local function flowsOf(record)
    local list, byID, usual, offers, size = {}, {}, 0, 0, NEVER
    for _, holder in ipairs(record.holders) do
      if #holder.offer > FIRST_FLOW then
        local time, slots = unpack(OFFER, holder.offer)
        usual, offers, size = usual + time, offers + 1, holder.wants > 0 and min(size, slots) or size
      end
      for position = FIRST_FLOW, #holder.offer, FLOW_SIZE do
        local id, weight, running, waiting = unpack(FLOW, holder.offer, position)
        local flow = byID[id] or { id = id, weight = 1, running = 0, waiting = 0, places = {} }
        if not byID[id] then
          list[#list + 1], byID[id] = flow, flow
        end
        flow.weight, flow.running = max(flow.weight, weight), flow.running + running
        if waiting > 0 and holder.wants > 0 then
          flow.waiting, flow.places[#flow.places + 1] = flow.waiting + waiting, { holder = holder, waiting = waiting }
        end
      end
    end
    work = work + #list
    return list, byID, usual / max(offers, 1), size
  end

  local function waitingIn(list)
    local waiting = 0
    for _, flow in ipairs(list) do
      waiting = waiting + flow.waiting
    end
    return waiting
  end

  -- update gives the flows their service up to now, and a node's new offer. Time in
  -- which nobody waited costs nothing. It returns what flowsOf does, with the services of
  -- absent flows last.
  local function update(record, own, offer, wants)
    local services, old, wasWaiting = {}, flowsOf(record)
    for position = 1, #record.services, SERVICE_SIZE do
      local id, service = unpack(SERVICE, record.services, position)
      services[id] = service
    end
    for _, flow in ipairs(waitingIn(old) > 0 and old or {}) do
      services[flow.id] = (services[flow.id] or record.virtual) + flow.running * (record.now - record.sharedAt) / flow.weight
    end
    own.offer, record.sharedAt = offer, record.now
    Slots.want(record, own, wants)
    local list, _, usual, size = flowsOf(record)
    for _, flow in ipairs(list) do
      local start = record.virtual - (flow.running + 0.5) * usual / flow.weight
      flow.service, services[flow.id] = services[flow.id] or start, nil
      if not wasWaiting[flow.id] or wasWaiting[flow.id].waiting == 0 then
        flow.service = max(flow.service, start)
      end
    end
    return list, usual, size, services
  end

  local function saveServices(record, list, absent)
    local saved = {}
    for i, flow in ipairs(list) do
      saved[i] = pack(SERVICE, flow.id, flow.service)
    end
    for id, service in pairs(absent) do
      if service > record.virtual and #saved < #list + MAX_IDLE then
        saved[#saved + 1] = pack(SERVICE, id, service)
      end
    end
    record.services = table.concat(saved)
  end

  -- takeNext gives a slot to the flow whose turn it is, on the node that has waited longest
  -- for one. It returns the flow, its level and that node.
  local function takeNext(list, usual, servedAt)
    local best, least, place
    for _, flow in ipairs(list) do
      local level = flow.service + (flow.running + 1) * usual / flow.weight
      if flow.waiting > 0 and (not best or level < least) then
        best, least = flow, level
      end
    end
    for _, p in ipairs(best.places) do
      if p.waiting > 0 and (not place or (servedAt[p.holder] or p.holder.since) < (servedAt[place.holder] or place.holder.since)) then
        place = p
      end
    end
    best.running, best.waiting, place.waiting = best.running + 1, best.waiting - 1, place.waiting - 1
    return best, least, place.holder
  end

  -- started returns an offer in which one more of a flow's requests runs.
  local function started(offer, flowID)
    for position = FIRST_FLOW, #offer, FLOW_SIZE do
      local id, weight, running, waiting = unpack(FLOW, offer, position)
      if id == flowID then
        return offer:sub(1, position - 1) .. pack(FLOW, id, weight, running + 1, waiting - 1) .. offer:sub(position + FLOW_SIZE)
      end
    end
  end

  -- The result gives out the free slots. Those that fall to other nodes are kept for
  -- their turn. It returns when to ask again at the latest, or zero, and the ids of the
  -- flows that have a slot on the claim's node.
  return function(record, claim, offer, wants)
    local own, granted, again, servedAt = claim.holder, {}, 0, {}
    local list, usual, size, absent = update(record, own, offer, wants)
    local slots = min(size - Slots.used(record), waitingIn(list))
    for i = 1, min(slots, MAX_GRANTS) do
      local flow, level, holder = takeNext(list, usual, servedAt)
      servedAt[holder] = record.now + i
      if holder == own then
        granted[#granted + 1], record.virtual = pack('<d', flow.id), max(record.virtual, level)
        own.offer = started(own.offer, flow.id)
      else
        again = max(again, Slots.tell(record, holder))
      end
    end
    if #granted > 0 then
      Slots.grant(record, claim, #granted)
      own.wants, own.since = wants - #granted, record.now
      again = slots > MAX_GRANTS and 1 or again
    end
    saveServices(record, list, absent)
    return pack('<d', own.wants > 0 and again or 0) .. table.concat(granted)
  end
end

