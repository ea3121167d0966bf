-- For the files of redis-common/src/lua, joined as script.rs joins them. See scripts/check-lua.
std = "lua51"
max_line_length = 120
read_globals = {
  "redis", "KEYS", "ARGV",
  -- The constants of script.rs.
  "NO", "YES", "LATE", "AGAIN", "HOLDING", "OFFERED", "RESTING", "REVOKED", "HEAD",
  "HEARTBEAT", "PLACE_LIFETIME", "SLOWEST_POLL", "STAGGER", "BURIAL", "HELPER_TTL", "FENCE_TTL", "FENCE_LIMIT",
}
