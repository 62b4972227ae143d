-- Replaces the hash KEYS[1] and gives 1, unless its revision is above ARGV[1].
-- ARGV[2] is its TTL in milliseconds, or empty. The rest are its fields and values.
local key = KEYS[1]
local stored = tonumber(redis.call('HGET', key, 'revision'))
if stored and stored > tonumber(ARGV[1]) then return 0 end
if not stored and redis.call('EXISTS', key) == 1 then return 0 end
-- A full server refuses only a script's first write, and never DEL, so this must come first.
redis.call('HSET', key, ARGV[3], ARGV[4])
redis.call('DEL', key)
redis.call('HSET', key, unpack(ARGV, 3))
if ARGV[2] ~= '' then redis.call('PEXPIRE', key, ARGV[2]) end
return 1
