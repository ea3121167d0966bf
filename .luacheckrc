-- For the files of redis-common/src/lua. scripts/check-lua adds the constants, and what each file takes.
std = "lua51"
max_line_length = 120
read_globals = { "redis", "KEYS", "ARGV" }
