// Where a thread stands in its block. See teams.rs.

typedef struct { idx part, first_channel, channel, member; } Stand;

// Neighbouring threads take neighbouring memory: the next channels, or the next patch.
#define TEAM_PITCH (CHANNELS_LAST ? 1 : a->members)
#define MEMBER_PITCH (CHANNELS_LAST ? a->teams : 1)

DEVICE Stand stand_of(const Args *a, idx tile) {
  Stand stand;
  stand.first_channel = split(&tile, a->bands) * a->teams * LANES;
  stand.part = tile;
  idx outer = THREAD_INDEX;
  const idx inner = split(&outer, CHANNELS_LAST ? a->teams : a->members);
  const idx team = CHANNELS_LAST ? inner : outer;
  stand.member = CHANNELS_LAST ? outer : inner;
  // The threads that are left over after the last whole member get no channel.
  stand.channel = stand.member < a->members ? stand.first_channel + team * LANES : a->target_shape[1];
  return stand;
}

#define HAS_CHANNEL(channel) ((channel) < a->target_shape[1])
#define FOR_EACH_STEP(step, stand) \
  for (idx step = (stand).part * a->members + (stand).member; step < a->steps; step += a->parts * a->members)
