-- Runs a batch of steps, each in whole or not at all. `wire.rs` has the format, and `state.rs` does the same for Postgres.
-- A table costs far more than the arithmetic here, so a sheet is edited as packed text, and a wide number is two numbers.

local LINGER_MS, BILLION, MAX_PART = 10000, 1e9, 99999999999999
-- As text too, since Redis is slow to print a number.
local COUNTERS_KEPT_MS, COUNTERS_KEPT_TEXT = 86400000, "86400000"
local APPLIED, REPEATED, OUTDATED, MISSING, LOST = 0, 1, 2, 3, 4
local CHECK_COUNTER, CHECK_MARK, ADD, OPEN, FILL, PUSH = 0, 1, 2, 3, 4, 5
local HEAD, SHEET, COUNTER, MARK = "<dddI4c0", "<ddI4c0I4c0I4c0", "<I4c0dddBdddddd", "<I4c0I4c0dd"
-- A head or a sheet.
local EMPTY = string.rep("\0", 28)

local call, pack, read, sub = redis.call, struct.pack, struct.unpack, string.sub
local head_key, lists_key, steps = KEYS[1], KEYS[2], ARGV[#ARGV]
-- How far `steps` has been read.
local at = 1

-- Inexact only when the difference is too large for that to change its sign.
local function at_most(high, low, other_high, other_low)
    return (high - other_high) * BILLION + (low - other_low) <= 0
end

local function sum(high, low, more_high, more_low)
    high, low = high + more_high, low + more_low
    if low >= BILLION then
        high, low = high + 1, low - BILLION
    end
    return high < MAX_PART and high or MAX_PART, low
end

local function check_counter(counters)
    local rule, start, ends, room_high, room_low, min_high, min_low, max_high, max_low
    local both_min_high, both_min_low, both_max_high, both_max_low
    rule, start, ends, min_high, min_low, max_high, max_low, both_min_high, both_min_low, both_max_high, both_max_low,
        room_high, room_low, at = read("<I4c0dddddddddddd", steps, at)
    local from, does_fit = 1, false
    while from <= #counters do
        local its_rule, its_start, its_end, _, is_filled, high, low, held_high, held_low, _, _, after =
            read(COUNTER, counters, from)
        if its_rule == rule and its_start == start and its_end == ends then
            does_fit = is_filled == 1
                and at_most(min_high, min_low, high, low)
                and at_most(high, low, max_high, max_low)
                and at_most(both_min_high, both_min_low, high + held_high, low + held_low)
                and at_most(high + held_high, low + held_low, both_max_high, both_max_low)
        elseif its_rule == rule then
            room_high, room_low = room_high - held_high, room_low - held_low
        end
        from = after
    end
    return does_fit and at_most(0, 0, room_high, room_low)
end

-- Adds, opens or fills.
local function change_counters(counters, operation, now, time)
    local rule, start, ends, opened, more_high, more_low, more_held_high, more_held_low, more_drawn_high, more_drawn_low
    rule, start, ends, opened, more_high, more_low, more_held_high, more_held_low, more_drawn_high, more_drawn_low, at =
        read("<I4c0ddddddddd", steps, at)
    local from, is_open = 1, false
    while from <= #counters do
        local its_rule, its_start, its_end, its_opened, is_filled, high, low, held_high, held_low, drawn_high, drawn_low,
            after = read(COUNTER, counters, from)
        local is_named = its_rule == rule and its_start == start and its_end == ends
        local fills = operation == FILL and is_named and its_opened == opened and is_filled == 0
        if fills or operation == ADD and its_rule == rule and its_start <= time and time < its_end then
            high, low = sum(high, low, more_high, more_low)
            held_high, held_low = sum(held_high, held_low, more_held_high, more_held_low)
            drawn_high, drawn_low = sum(drawn_high, drawn_low, more_drawn_high, more_drawn_low)
            local ending = pack("<Bdddddd", fills and 1 or is_filled, high, low, held_high, held_low, drawn_high, drawn_low)
            counters = sub(counters, 1, after - 1 - #ending) .. ending .. sub(counters, after)
        end
        from, is_open = after, is_open or is_named
    end
    if operation == OPEN and not is_open then
        return counters .. pack(COUNTER, #rule, rule, start, ends, now, 0, 0, 0, 0, 0, 0, 0)
    end
    return counters
end

-- Where it lies or would be added, and then its tag and its time if it is there.
local function find_mark(marks, name)
    local from = 1
    while from <= #marks do
        local its_name, tag, high, low, after = read(MARK, marks, from)
        if its_name == name then
            return from, after, tag, high, low
        end
        from = after
    end
    return from, from
end

local function check_mark(marks)
    local name, tag, high, low
    name, tag, high, low, at = read(MARK, steps, at)
    local _, _, its_tag, its_high, its_low = find_mark(marks, name)
    return not its_tag or its_tag == tag and at_most(its_high, its_low, high, low)
end

local function push(marks)
    local name, tag, high, low, by_high, by_low, replaces
    name, tag, high, low, by_high, by_low, replaces, at = read("<I4c0I4c0ddddB", steps, at)
    local from, after, its_tag, its_high, its_low = find_mark(marks, name)
    if its_tag and its_tag ~= tag and replaces == 0 then
        return marks
    elseif its_tag == tag and at_most(high, low, its_high, its_low) then
        high, low = its_high, its_low
    end
    local mark = pack(MARK, #name, name, #tag, tag, sum(high, low, by_high, by_low))
    return sub(marks, 1, from - 1) .. mark .. sub(marks, after)
end

-- Leaves out what has ended. Also returns how long the rest is worth keeping.
local function prune(counters, marks, now, clock)
    local from, lifetime = 1, 0
    while from <= #counters do
        local _, _, ends, opened, _, _, _, held_high, held_low, _, _, after = read(COUNTER, counters, from)
        if now < ends + LINGER_MS or now < opened + LINGER_MS or held_high ~= 0 or held_low ~= 0 then
            from, lifetime = after, COUNTERS_KEPT_MS
        else
            counters = sub(counters, 1, from - 1) .. sub(counters, after)
        end
    end
    from = 1
    while from <= #marks do
        local _, _, high, _, after = read(MARK, marks, from)
        local left = high + LINGER_MS - clock
        if left > 0 then
            from, lifetime = after, left > lifetime and left or lifetime
        else
            marks = sub(marks, 1, from - 1) .. sub(marks, after)
        end
    end
    return counters, marks, lifetime
end

-- Whether an edit's checks pass on a sheet. If it has changes, also the sheet as they would leave it, and its lifetime.
local function try_edit(sheet, operations, has_changes, version, generation, now, clock, time)
    local does_pass, _, written_in, counters, marks, sightings = true, read(SHEET, sheet)
    counters = written_in == generation and counters or ""
    for _ = 1, operations do
        local operation = steps:byte(at)
        at = at + 1
        if operation == CHECK_COUNTER then
            does_pass = check_counter(counters) and does_pass
        elseif operation == CHECK_MARK then
            does_pass = check_mark(marks) and does_pass
        elseif operation == ADD or operation == OPEN or operation == FILL then
            counters = change_counters(counters, operation, now, time)
        elseif operation == PUSH then
            marks = push(marks)
        else
            local keep
            keep, at = read("<d", steps, at)
            sightings = sightings .. pack("<d", clock)
            sightings = sub(sightings, math.max(#sightings - 8 * keep, 0) + 1)
        end
    end
    if not does_pass or has_changes == 0 then
        return does_pass
    end
    local lifetime
    counters, marks, lifetime = prune(counters, marks, now, clock)
    return true, pack(SHEET, version, generation, #counters, counters, #marks, marks, #sightings, sightings), lifetime
end

-- The entries on a list, packed as they are stored.
local function list_entries(list)
    local entries = {}
    if list == "*" then
        local fields = call("HGETALL", head_key)
        for index = 1, #fields, 2 do
            entries[#entries + 1] = fields[index] ~= "head" and fields[index] ~= "roster" and fields[index + 1] or nil
        end
    else
        for _, member in ipairs(call("ZRANGEBYLEX", lists_key, "[" .. list .. "\0", "(" .. list .. "\1")) do
            entries[#entries + 1] = call("HGET", head_key, sub(member, #list + 2)) or nil
        end
    end
    return table.concat(entries)
end

local version, trims, latest_clock, token = read(HEAD, call("HGET", head_key, "head") or EMPTY)
-- Made with room for a usual step, since growing a table is slow. `edited` has each sheet's key, text and lifetime.
local reply, parts, edited = { nil, nil, nil, nil }, 0, { nil, nil, nil, nil, nil, nil, nil, nil, nil }
local argument = 1

while at <= #steps do
    local seen_version, generation, now, clock, time, if_trims, step_token, id, from, to, entry, list, if_unlisted
    local does_write, is_trim, new_token, edits, commands
    seen_version, generation, now, clock, time, if_trims, step_token, id, from, to, entry, list, if_unlisted,
        does_write, is_trim, new_token, edits, commands, at = read("<ddddddI4c0I4c0BBI4c0I4c0BBBI4c0I4B", steps, at)

    local does_pass, last_edited = if_trims < 0 or if_trims == trims, 0
    for _ = 1, edits do
        local key, operations, has_changes
        key, operations, has_changes, at = read("<I4c0I4B", steps, at)
        parts = parts + 1
        reply[parts] = call("GET", key) or EMPTY
        local passes, text, lifetime =
            try_edit(reply[parts], operations, has_changes, version + 1, generation, now, clock, time)
        does_pass = does_pass and passes
        if text then
            last_edited = last_edited + 3
            edited[last_edited - 2], edited[last_edited - 1], edited[last_edited] = key, text, lifetime
        end
    end

    local is_current = step_token == token
    local roster = not is_current and call("HGET", head_key, "roster") or ""
    local listed = list ~= "" and list_entries(list) or ""
    -- An entry starts with its stage.
    local stage = id ~= "" and (call("HGET", head_key, id) or EMPTY):byte()
    local outcome = version < seen_version and LOST
        or stage == to and REPEATED
        or is_current and stage and stage ~= from and MISSING
        or is_current and does_pass and (if_unlisted == 0 or listed == "") and APPLIED
        or OUTDATED

    -- Nothing is written before here, so a step that fails isn't left half made. Nor is it by a Redis that is out of
    -- memory, which refuses a script's first write and no later one.
    if outcome == APPLIED and does_write == 1 then
        version, trims, token = version + 1, trims + is_trim, new_token ~= "" and new_token or token
        latest_clock = clock > latest_clock and clock or latest_clock
        local head = pack(HEAD, version, trims, latest_clock, #token, token)
        if entry ~= "" then
            call("HSET", head_key, "head", head, id, entry)
        else
            call("HSET", head_key, "head", head)
        end
        for index = 1, last_edited, 3 do
            local key, text, lifetime = edited[index], edited[index + 1], edited[index + 2]
            if lifetime > 0 then
                call("SET", key, text, "PX", lifetime == COUNTERS_KEPT_MS and COUNTERS_KEPT_TEXT or lifetime)
            else
                call("DEL", key)
            end
        end
    end
    for _ = 1, commands do
        local length
        length, at = read("<I4", steps, at)
        if outcome == APPLIED then
            call(unpack(ARGV, argument, argument + length - 1))
        end
        argument = argument + length
    end
    parts = parts + 1
    reply[parts] = pack("<BdddBI4c0I4", outcome, version, trims, latest_clock, is_current and 0 or 1, #roster, roster,
        #listed) .. listed
end
return table.concat(reply)
