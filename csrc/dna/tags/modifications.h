// Codes the modified bases of the tag MM as sites among the read's own bases, and gives the chances in ML
// their surroundings.
//
// MM has a group for each modification, such as "C+m?,5,12,0;". Its numbers skip bases of one letter. Here
// each base of that letter is a yes or no, which the bases around it and the group before predict. Most
// groups need not even that: they have every such base, every CG, or the sites of the group before.
#pragma once

#include "dna/parse/bam.h"
#include "series.h"

enum { MOST_GROUPS = 8, MOST_CODES = 4, GROUP_HEAD = 8 };
enum { SITES_LISTED, SITES_AS_BEFORE, SITES_ALL, SITES_CG, SITE_RULES };

typedef struct {
  uint64_t head;                // its text before the numbers
  uint32_t first_base, length;  // of its read, among the chunk's bases
  uint32_t first_site, count;
  uint8_t rank, rule;  // `rank` counts the groups before it in its read
} Group;

typedef struct {
  Buffer groups;        // Group
  Buffer first_groups;  // uint32_t for each read, and one more
  Buffer sites;         // uint32_t, counted among the chunk's bases
  Buffer candidates;    // likewise
  uint64_t last_heads[MOST_GROUPS + 1];
  Flag same_head[MOST_GROUPS + 1];
  NumberTrust head_trust, rule_trust;
} Modifications;

INLINE Group *group_at(const Modifications *model, uint32_t index) {
  return (Group *)model->groups.data + index;
}
INLINE uint32_t first_group(const Modifications *model, uint32_t read) {
  return ((const uint32_t *)model->first_groups.data)[read];
}
INLINE uint32_t *sites_of(const Modifications *model, const Group *group) {
  return (uint32_t *)model->sites.data + group->first_site;
}
INLINE uint8_t group_key(const Group *group) { return group->head * 0x9E3779B97F4A7C15 >> 56; }

// How many chances ML has for each site: one for each letter of the group's code, or one for a number.
INLINE uint32_t code_count(const Group *group) {
  uint32_t letters = 0;
  for (uint64_t rest = group->head >> 16; rest; rest >>= 8) letters += (uint8_t)((rest | 32) - 'a') < 26;
  return MAX(letters, 1);
}

// Lists the bases that the group's numbers count, and returns how many there are.
static uint32_t list_candidates(Modifications *model, Pool *pool, const Reads *reads, const Group *group) {
  uint32_t *candidates = buffer_reserve(pool, &model->candidates, 4 * (size_t)group->length), count = 0;
  uint8_t letter = group->head, code = codes_of((Bytes){letter})[0], mask = letter == 'N' ? 0 : BASE_CODE;
  for (uint32_t done = 0; done < group->length; done += VECTOR_BYTES) {
    uint32_t at = group->first_base + done, left = group->length - done;
    uint64_t found = byte_bits((Bytes)(((load_bytes(reads->bases.data + at) ^ code) & mask) == 0));
    if (left < VECTOR_BYTES) found &= (1ull << left) - 1;
    for (; found; found &= found - 1) candidates[count++] = at + __builtin_ctzll(found);
  }
  return count;
}

// Leaves the sites that a rule gives in `candidates`, and returns their count.
static uint32_t sites_by_rule(Modifications *model, Pool *pool, const Reads *reads, const Group *group,
                              int rule) {
  enum { G = 2 };
  if (rule == SITES_AS_BEFORE) {
    model->candidates.size = 0;
    if (group->rank)
      buffer_append(pool, &model->candidates, sites_of(model, group - 1), 4 * (size_t)group[-1].count);
    return model->candidates.size / 4;
  }
  uint32_t count = list_candidates(model, pool, reads, group), kept = 0;
  if (rule == SITES_ALL) return count;
  uint32_t *sites = (uint32_t *)model->candidates.data, end = group->first_base + group->length;
  FOR_EACH (i, count) {
    uint32_t site = sites[kept] = sites[i];
    kept += site + 1 < end && (reads->bases.data[site + 1] & BASE_CODE) == G;
  }
  return kept;
}

// The encoder's. Adds the group at `at`, and returns its end, or NULL if it is not one that fits the read.
static const uint8_t *parse_group(Modifications *model, Pool *pool, const Reads *reads, Group *group,
                                  const uint8_t *at, const uint8_t *end) {
  for (int size = 0; at < end && *at != ',' && *at != ';'; size++) {
    if (size == GROUP_HEAD) return NULL;
    group->head |= (uint64_t)*at++ << 8 * size;
  }
  if (!group->head || code_count(group) > MOST_CODES) return NULL;
  uint32_t candidates = list_candidates(model, pool, reads, group);
  group->first_site = model->sites.size / 4;
  for (int64_t next = 0, skipped; at < end && *at != ';'; group->count++) {
    if (!(at = read_item(at, end, &skipped)) || skipped < 0 || (next += skipped) >= candidates) return NULL;
    buffer_append32(pool, &model->sites, ((uint32_t *)model->candidates.data)[next++]);
  }
  for (int rule = SITES_AS_BEFORE; rule < SITE_RULES && !group->rule; rule++) {
    if (rule == SITES_AS_BEFORE && group->rank && (uint8_t)group->head != (uint8_t)group[-1].head) continue;
    if (sites_by_rule(model, pool, reads, group, rule) == group->count &&
        !memcmp(model->candidates.data, sites_of(model, group), 4 * (size_t)group->count))
      group->rule = rule;
  }
  return at < end ? at + 1 : NULL;
}

// The encoder's. Adds all groups of a read's MM, or none.
static void parse_groups(Modifications *model, Pool *pool, const Reads *reads, uint32_t read, Group blank) {
  const uint8_t *tag = find_tag(tags_of(reads, read), TAG_NAME("MM"));
  if (!tag || tag[2] != 'Z') return;
  size_t groups = model->groups.size, sites = model->sites.size;
  const uint8_t *at = tag + TAG_HEAD, *end = at + strlen((const char *)at);
  for (; at && at < end && blank.rank < MOST_GROUPS; blank.rank++) {
    Group *group = memcpy(buffer_extend(pool, &model->groups, sizeof blank), &blank, sizeof blank);
    at = parse_group(model, pool, reads, group, at, end);
  }
  if (at != end) model->groups.size = groups, model->sites.size = sites;
}

static void code_group_heads(Modifications *model, Series *series, Coder *coder, const Reads *reads) {
  Pool *pool = series->parts.pool;
  model->groups.size = model->first_groups.size = 0;
  buffer_resize(pool, &model->sites, 0);
  buffer_reserve(pool, &model->candidates, 0);
  uint32_t index = 0, first_base = 0;
  FOR_EACH (read, reads->count) {
    buffer_append32(pool, &model->first_groups, index);
    Group blank = {.first_base = first_base, .length = read_at(reads, read)->length};
    first_base += blank.length;
    if (!coder->decoding) parse_groups(model, pool, reads, read, blank);
    for (; blank.rank < MOST_GROUPS; blank.rank++, index++) {
      Group group = index < model->groups.size / sizeof group ? *group_at(model, index) : blank;
      uint64_t *last = &model->last_heads[blank.rank];
      if (!code_flag(coder, &model->same_head[blank.rank], group.head == *last))
        *last = code_number(coder, series->nodes, &model->head_trust, ~blank.rank, group.head);
      if (!(group.head = *last)) break;
      group.rule =
          code_up_to(coder, series->nodes, &model->rule_trust, group_key(&group), group.rule, SITE_RULES - 1);
      require(code_count(&group) <= MOST_CODES && index < reads->text_size / 2);
      if (coder->decoding) buffer_append(pool, &model->groups, &group, sizeof group);
    }
  }
  buffer_append32(pool, &model->first_groups, index);
}

// Two classes for each doubling.
INLINE uint32_t distance_class(uint32_t distance) {
  int bits = bit_length(distance);
  return bits < 3 ? distance : MIN(2 * bits - 2 + (distance >> (bits - 2) & 1), 18);
}

// Walks along the sites of a group, to tell how far they are from rising places.
typedef struct {
  const uint32_t *first, *next, *end;
} SiteWalk;

INLINE SiteWalk walk_sites(const Modifications *model, const Group *group) {
  const uint32_t *sites = group ? sites_of(model, group) : NULL;
  return (SiteWalk){sites, sites, group ? sites + group->count : NULL};
}
INLINE uint32_t distance_ahead(SiteWalk *walk, uint32_t place) {
  while (walk->next < walk->end && *walk->next < place) walk->next++;
  return walk->next < walk->end ? *walk->next - place : UINT32_MAX;
}
// After `distance_ahead`.
INLINE uint32_t distance_behind(const SiteWalk *walk, uint32_t place) {
  return walk->next > walk->first ? place - walk->next[-1] : UINT32_MAX;
}

// The hints are how far the group before has a site behind and ahead, and the base's score.
static void add_candidates(Modifications *model, Series *series, const Reads *reads, const uint8_t *packed,
                           const Group *group, bool decoding) {
  uint32_t count = list_candidates(model, series->parts.pool, reads, group);
  SeriesRoom room = series_extend(series, count);
  SiteWalk own = walk_sites(model, decoding ? NULL : group),
           before = walk_sites(model, group->rank ? group - 1 : NULL);
  FOR_EACH (i, count) {
    uint32_t place = ((uint32_t *)model->candidates.data)[i], ahead = distance_ahead(&before, place);
    room.values[i] = !distance_ahead(&own, place);
    room.windows[i] = window_at(packed, place);
    room.hints[i] = join_hints(group_key(group), distance_class(distance_behind(&before, place)),
                               distance_class(ahead), (reads->scores.data[place] - '!') / 8, 0);
  }
}

// The decoder's. `answers` has a yes or no for each candidate of a listed group, and is moved past them.
static void restore_sites(Modifications *model, Pool *pool, const Reads *reads, Group *group,
                          const uint8_t **answers) {
  bool listed = group->rule == SITES_LISTED;
  require(group->rule != SITES_AS_BEFORE || !group->rank || (uint8_t)group->head == (uint8_t)group[-1].head);
  uint32_t count = sites_by_rule(model, pool, reads, group, listed ? SITES_ALL : group->rule);
  uint32_t *sites = (uint32_t *)model->candidates.data;
  group->count = listed ? 0 : count;
  for (uint32_t i = 0; listed && i < count; i++)
    sites[group->count] = sites[i], group->count += *(*answers)++;
  group->first_site = model->sites.size / 4;
  require(group->first_site + (size_t)group->count <= reads->text_size / 2);
  buffer_append(pool, &model->sites, sites, 4 * (size_t)group->count);
}

// The first groups of all reads are one series, the second groups the next, and so on.
static void code_modifications(Modifications *model, Series *series, Coder *coder, const Reads *reads,
                               const uint8_t *packed) {
  code_group_heads(model, series, coder, reads);
  uint32_t count = model->groups.size / sizeof(Group);
  FOR_EACH (rank, MOST_GROUPS) {
    series_clear(series);
    FOR_EACH (i, count) {
      const Group *group = group_at(model, i);
      if (group->rank == rank && group->rule == SITES_LISTED)
        add_candidates(model, series, reads, packed, group, coder->decoding);
    }
    code_series(series, coder, SERIES_SITES);
    const uint8_t *answers = series->values.data;
    FOR_EACH (i, coder->decoding ? count : 0) {
      if (group_at(model, i)->rank == rank)
        restore_sites(model, series->parts.pool, reads, group_at(model, i), &answers);
    }
  }
}

// The decoder's. Appends the text of a read's MM to its tags.
static void write_groups(Modifications *model, Pool *pool, Reads *reads, uint32_t read) {
  for (uint32_t i = first_group(model, read); i < first_group(model, read + 1); i++) {
    const Group *group = group_at(model, i);
    buffer_append(&reads->pool, &reads->tags, &group->head, strnlen((const char *)&group->head, GROUP_HEAD));
    list_candidates(model, pool, reads, group);
    const uint32_t *next = (const uint32_t *)model->candidates.data, *sites = sites_of(model, group);
    FOR_EACH (site, group->count) {
      uint32_t skipped = 0;
      while (*next++ != sites[site]) skipped++;
      append_item(&reads->pool, &reads->tags, skipped);
    }
    buffer_append(&reads->pool, &reads->tags, ";", 1);
  }
}

// How many chances ML has if it fits the read's MM.
static uint64_t expected_chances(const Modifications *model, uint32_t read) {
  uint64_t count = 0;
  for (uint32_t i = first_group(model, read); i < first_group(model, read + 1); i++)
    count += (uint64_t)group_at(model, i)->count * code_count(group_at(model, i));
  return count;
}
