-- Runs a batch of transactions, each in whole or not at all. It only compares and adds.
-- `wire.rs` has the format, and `../memory.rs` is the same in Rust.
-- Lua's numbers are exact only to 2^53, so each of ours is two of them: high * BASE + low, with low in [0, BASE).

local BASE, MAX_HIGH = 2 ^ 51, 2 ^ 51
local NO_RECORD = string.rep("\0", 12)
local call, pack, read, sub, concat = redis.call, struct.pack, struct.unpack, string.sub, table.concat
local entries_key, lists_key, input = KEYS[1], KEYS[2], ARGV[1]
-- How far `input`, `KEYS` and `ARGV` have been read. The arguments after `input` are the entries' bodies.
local at, keys_read, arguments_read = 1, 2, 1
-- A batch's transactions share records, so each is fetched once and stored once, at the end.
-- `records` has them by key, and `lifetimes` has the keys that are to be stored.
local records, lifetimes = {}, {}

local function is_less(high, low, other_high, other_low)
  return high < other_high or high == other_high and low < other_low
end

-- The number at an index that counts from 1. Index 0, and any past the end, is zero.
local function number(record, numbers_at, index)
  local from = numbers_at + 16 * (index - 1)
  if index > 0 and from < #record then
    return read("<dd", record, from)
  end
  return 0, 0
end

local function is_in_range(record, numbers_at)
  local index, least_high, least_low, most_high, most_low
  index, least_high, least_low, most_high, most_low, at = read("<I4dddd", input, at)
  local high, low = number(record, numbers_at, index)
  return not is_less(high, low, least_high, least_low) and not is_less(most_high, most_low, high, low)
end

-- The next of a record's new numbers, packed: either `copies` old ones as they are, or one that changes.
local function new_numbers(record, numbers_at)
  local index, copies, floor_high, floor_low, add_high, add_low
  index, copies, at = read("<I4I4", input, at)
  if copies > 0 then
    local from, length = numbers_at + 16 * (index - 1), 16 * copies
    local run = index > 0 and sub(record, from, from + length - 1) or ""
    return #run == length and run or run .. string.rep("\0", length - #run)
  end
  floor_high, floor_low, add_high, add_low, at = read("<dddd", input, at)
  local high, low = number(record, numbers_at, index)
  if is_less(high, low, floor_high, floor_low) then
    high, low = floor_high, floor_low
  end
  high, low = high + add_high, low + add_low
  if low >= BASE then
    high, low = high + 1, low - BASE
  end
  if high >= MAX_HIGH or high < -MAX_HIGH then
    high, low = high > 0 and MAX_HIGH or -MAX_HIGH, 0
  end
  return pack("<dd", high, low)
end

-- Returns whether the record meets the operation's conditions, and adds the record to `reply`.
-- What the operation would write is added to `writes`.
local function try_record(reply, writes)
  keys_read = keys_read + 1
  local key = KEYS[keys_read]
  local record = records[key] or call("GET", key) or NO_RECORD
  records[key] = record
  local stamp, text_length = read("<dI4", record)
  local numbers_at, expected_stamp, ranges, does_write = 13 + text_length
  expected_stamp, ranges, does_write, at = read("<dI4B", input, at)
  local is_met = stamp == expected_stamp
  for _ = 1, ranges do
    is_met = is_in_range(record, numbers_at) and is_met
  end
  if does_write == 1 then
    local head, lifetime, runs
    head, lifetime, runs, at = read("<I4c0I4c0I4", input, at)
    local parts = { head ~= "" and head or sub(record, 1, numbers_at - 1) }
    for run = 1, runs do
      parts[run + 1] = new_numbers(record, numbers_at)
    end
    writes[#writes + 1] = { key, concat(parts), lifetime }
  end
  local text = stamp == expected_stamp and "" or sub(record, 13, numbers_at - 1)
  reply[#reply + 1] = pack("<dI4c0I4", stamp, #text, text, #record + 1 - numbers_at)
  reply[#reply + 1] = sub(record, numbers_at)
  return is_met
end

-- An entry is stored as its stage, its lists and its body.
local function bodies_on(list)
  local entries = list == "*" and call("HVALS", entries_key) or {}
  if list ~= "*" then
    for _, member in ipairs(call("ZRANGEBYLEX", lists_key, "[" .. list .. "\0", "(" .. list .. "\1")) do
      entries[#entries + 1] = call("HGET", entries_key, sub(member, #list + 2)) or nil
    end
  end
  for index, entry in ipairs(entries) do
    entries[index] = sub(entry, 6 + read("<I4", entry, 2))
  end
  return concat(entries)
end

-- Adds an entry's member of each of its lists to a command's arguments, after `score` if there is one.
local function add_members(arguments, lists, id, score)
  for list in string.gmatch(lists, "%Z+%z") do
    arguments[#arguments + 1] = score
    arguments[#arguments + 1] = list .. id
  end
end

local function write_entries(moves)
  local joining, leaving, removed = {}, {}, {}
  for _, move in ipairs(moves) do
    local id, to, lists, body, old = move[1], move[2], move[3], move[4], move[5]
    lists = old and read("<I4c0", old, 2) or lists
    if to ~= 0 then
      call("HSET", entries_key, id, pack("<BI4c0I4", to, #lists, lists, #body) .. body)
      add_members(joining, old and "" or lists, id, "0")
    elseif old then
      removed[#removed + 1] = id
      add_members(leaving, lists, id)
    end
  end
  if #joining > 0 then call("ZADD", lists_key, unpack(joining)) end
  if #leaving > 0 then call("ZREM", lists_key, unpack(leaving)) end
  if #removed > 0 then call("HDEL", entries_key, unpack(removed)) end
end

local function run_transaction(reply)
  local record_ops, entry_ops, list, if_unlisted
  record_ops, entry_ops, list, if_unlisted, at = read("<I4I4I4c0B", input, at)
  local listed = list ~= "" and bodies_on(list) or ""
  local is_applied, first_stage, writes, moves = if_unlisted == 0 or listed == "", 0, {}, {}
  for _ = 1, record_ops do
    is_applied = try_record(reply, writes) and is_applied
  end
  for index = 1, entry_ops do
    local id, is_any, from, to, lists
    id, is_any, from, to, lists, at = read("<I4c0BBBI4c0", input, at)
    local old = call("HGET", entries_key, id)
    local stage = old and old:byte() or 0
    is_applied, first_stage = is_applied and (is_any == 1 or stage == from), index == 1 and stage or first_stage
    local body
    if to ~= 0 then
      arguments_read = arguments_read + 1
      body = ARGV[arguments_read]
    end
    moves[index] = { id, to, lists, body, old }
  end
  -- Nothing is written before here, so a transaction that fails isn't left half made. Nor is it by a Redis that is
  -- out of memory, which refuses a script's first write and no later one.
  if is_applied then
    write_entries(moves)
    for _, write in ipairs(writes) do
      records[write[1]], lifetimes[write[1]] = write[2], write[3]
    end
  end
  reply[#reply + 1] = pack("<BBI4", is_applied and 1 or 0, first_stage, #listed) .. listed
end

local reply, is_sound, fault = {}, true
while is_sound and at <= #input do
  is_sound, fault = pcall(run_transaction, reply)
end
-- The records are stored even after a fault, since the transactions before it have already written their entries.
for key, lifetime in pairs(lifetimes) do
  if lifetime == "" then call("SET", key, records[key]) else call("SET", key, records[key], "PX", lifetime) end
end
return is_sound and concat(reply) or error(fault, 0)
