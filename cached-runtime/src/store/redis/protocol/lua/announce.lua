-- A Cluster carries each PUBLISH to every node, and every listener is subscribed on all of them.
-- So a listener that can also subscribes to each node's own channel, where a message stays.
local common_channel, node_channel, listeners = ARGV[1] .. 'changed', sub(ARGV[2], 15), nil

-- How many listen here, if all are on the node's channel too, and otherwise -1. This process is
-- subscribed to `wake`: a count that lacks it is a proxy's, and means nothing.
local function count_listeners()
  local counts = node_channel ~= '' and try('PUBSUB', 'NUMSUB', common_channel, ARGV[1] .. 'wake')
  if not counts or (counts[4] or 0) == 0 then return -1 end
  if counts[2] == 0 or counts[2] == try('PUBSUB', 'SHARDNUMSUB', node_channel)[2] then return counts[2] end
  return -1
end

local function announce(key)
  listeners = listeners or count_listeners()
  if listeners < 0 or (listeners > 0 and try('SPUBLISH', node_channel, key) ~= listeners) then
    try('PUBLISH', common_channel, key)
  end
end

