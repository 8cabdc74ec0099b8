// Makes the same choices as classic zlib, or as GNU gzip, so that their files can be made again on a machine
// that has neither. Sources have been deleted in trust of every bit of this, so its output never changes.
//
// Levels 1 to 3 take the longest match at each position. The higher ones are lazy: they hold a match back,
// and give it up for a literal if the next position has a longer one. The two programs differ in when they
// end a block, how they fill the window, and how they search at the content's end.
#include <stddef.h>
#include <stdint.h>

#include "api.h"
#include "common/dispatch.h"
#include "window.h"

typedef struct {
  int good;    // after a match this long, a search makes a quarter of its tries
  int settle;  // lazy levels take a match this long at once; the others link no position inside a longer one
  int enough;  // a match this long ends a search
  int tries;
} Effort;

static const Effort EFFORTS[] = {{4, 4, 8, 4},      {4, 5, 16, 8},        {4, 6, 32, 32},
                                 {4, 4, 16, 16},    {8, 16, 32, 32},      {8, 16, 128, 128},
                                 {8, 32, 128, 256}, {32, 128, 258, 1024}, {32, 258, 258, 4096}};

enum { FIRST_LAZY_LEVEL = 4, FARTHEST_SHORT_MATCH = 4096, GZIP_REVIEW_INTERVAL = 4096 };

static const Token NO_MATCH = {SHORTEST_MATCH - 1, 0};

struct Deflater {
  Pool pool;
  Buffer packed;
  BitWriter out;
  Settings settings;
  Effort effort;
  int most_tokens;
  int block_start;  // in the window, and negative once that has dropped it
  int unlinked;     // how many positions before the next were coded without three bytes after them
  bool is_holding;  // the position before the next is not coded yet
  Token held;       // its match
  Codes fixed;
  Block block;
  Window window;
};

// Makes room for `size` more bytes of output.
static void reserve(Deflater *deflater, size_t size) {
  size_t used = deflater->out.next - deflater->packed.data;
  deflater->out.next = (uint8_t *)buffer_reserve(&deflater->pool, &deflater->packed, used + size) + used;
}

OUTLINE void end_block(Deflater *deflater, int end, bool is_last) {
  int start = deflater->block_start;
  reserve(deflater, block_bound(&deflater->block));
  put_block(&deflater->out, &deflater->block, &deflater->fixed,
            start < 0 ? NULL : deflater->window.bytes + start, end - start, is_last);
  deflater->block_start = end;
}

// GNU gzip also ends a block that has few matches and yet seems to halve its content.
INLINE bool is_block_due(const Deflater *deflater) {
  const Block *block = &deflater->block;
  if (block->size == deflater->most_tokens) return true;
  if (LIKELY(block->size % GZIP_REVIEW_INTERVAL)) return false;
  int estimate = (8 * block->size + 5 * block->matches + block->distance_extra_bits) / 8;
  return deflater->settings.is_gnu_gzip && deflater->settings.level > 2 && block->matches < block->size / 2 &&
         estimate < (deflater->window.at - deflater->block_start) / 2;
}

// Links the next position, and finds its match if that is longer than `to_beat`.
INLINE Token search(Deflater *deflater, int to_beat, bool is_wanted) {
  Window *window = &deflater->window;
  int left = window->end - window->at;
  if (left < SHORTEST_MATCH) return NO_MATCH;
  int candidate = link_position(window, window->at);
  if (!is_wanted || !candidate || window->at - candidate > FARTHEST || window->at > LAST_SEARCHED)
    return NO_MATCH;
  Effort effort = deflater->effort;
  return longest_match(window, candidate, to_beat, to_beat >= effort.good ? effort.tries / 4 : effort.tries,
                       deflater->settings.is_gnu_gzip ? effort.enough : MIN(effort.enough, left));
}

INLINE void step_greedily(Deflater *deflater) {
  Window *window = &deflater->window;
  Token match = search(deflater, NO_MATCH.value, true);
  int next = window->at + (match.distance ? match.value : 1);
  if (match.distance) {
    add_match(&deflater->block, match);
    if (match.value <= deflater->effort.settle && window->end - next >= SHORTEST_MATCH)
      link_positions(window, window->at + 1, next);
  } else {
    add_literal(&deflater->block, window->bytes[window->at]);
  }
  if (is_block_due(deflater)) end_block(deflater, next, false);
  window->at = next;
}

INLINE void step_lazily(Deflater *deflater) {
  Window *window = &deflater->window;
  Token held = deflater->held, match = search(deflater, held.value, held.value < deflater->effort.settle);
  if (match.value <= held.value || (match.value == SHORTEST_MATCH && match.distance > FARTHEST_SHORT_MATCH))
    match = NO_MATCH;
  int next = window->at + 1;
  if (held.distance && !match.distance) {
    next = window->at - 1 + held.value;
    add_match(&deflater->block, held);
    link_positions(window, window->at + 1, next);
    if (is_block_due(deflater)) end_block(deflater, next, false);
    deflater->is_holding = false;
  } else {
    if (deflater->is_holding) {
      add_literal(&deflater->block, window->bytes[window->at - 1]);
      if (is_block_due(deflater)) end_block(deflater, window->at, false);
    }
    deflater->is_holding = true;
  }
  deflater->held = match;
  window->at = next;
}

// Codes the positions before `stop`, and what a match takes beyond.
OUTLINE void code_until(Deflater *deflater, int stop) {
  if (deflater->settings.level < FIRST_LAZY_LEVEL) {
    while (deflater->window.at < stop) step_greedily(deflater);
  } else {
    while (deflater->window.at < stop) step_lazily(deflater);
  }
}

static void make_room(Deflater *deflater) {
  if (deflater->window.at < LAST_SEARCHED) return;
  drop_older_half(&deflater->window);
  deflater->block_start -= HALF_WINDOW;
}

static void take_in(Deflater *deflater, Span *content) {
  Window *window = &deflater->window;
  size_t size = MIN(content->size, (size_t)(WINDOW_SIZE - window->end));
  if (!size) return;
  memcpy(window->bytes + window->end, content->data, size);
  *content = (Span){content->data + size, content->size - size};
  window->end += size;
  link_positions(window, window->at - deflater->unlinked, window->at);
  deflater->unlinked = MIN(deflater->unlinked, MAX(window->at + SHORTEST_MATCH - 1 - window->end, 0));
}

// Codes all but the last few bytes, whose matches depend on what follows. GNU gzip waits for a full window.
static void code_content(Deflater *deflater, Span content) {
  Window *window = &deflater->window;
  do {
    take_in(deflater, &content);
    if (deflater->settings.is_gnu_gzip && window->end < WINDOW_SIZE) return;
    code_until(deflater, window->end - LOOKAHEAD + 1);
    make_room(deflater);
  } while (content.size);
}

static void code_rest(Deflater *deflater) {
  Window *window = &deflater->window;
  if (deflater->settings.is_gnu_gzip) {
    code_until(deflater, window->end - LOOKAHEAD + 1);
    make_room(deflater);
    memset(window->bytes + window->end, 0, SHORTEST_MATCH - 1);
  } else {
    code_until(deflater, MIN(window->end, LAST_SEARCHED));
    make_room(deflater);
  }
  code_until(deflater, window->end);
  if (deflater->is_holding) add_literal(&deflater->block, window->bytes[window->at - 1]);
  deflater->is_holding = false;
  deflater->unlinked = MIN(window->at, SHORTEST_MATCH - 1);
}

static void end_piece(Deflater *deflater, Ending ending) {
  BitWriter *out = &deflater->out;
  code_rest(deflater);
  if (ending == STREAM_END || deflater->block.size)
    end_block(deflater, deflater->window.at, ending == STREAM_END);
  reserve(deflater, 16);
  if (ending == STREAM_END) {
    end_byte(out);
  } else if (ending == SYNC_FLUSH || out->count % 2) {
    put_stored(out, deflater->window.bytes, 0, false);
  } else {
    while (out->count) put_bits(out, FIXED << 1, 10);  // an empty block
  }
}

OUTLINE Span deflate_piece(Deflater *deflater, Span content, Ending ending) {
  require(!deflater->settings.is_gnu_gzip || ending == MORE_CONTENT || ending == STREAM_END);
  deflater->out.next = deflater->packed.data;
  code_content(deflater, content);
  if (ending != MORE_CONTENT) end_piece(deflater, ending);
  return (Span){deflater->packed.data, deflater->out.next - deflater->packed.data};
}

static void init_deflater(Deflater **result, Settings settings, Span dictionary) {
  require(settings.level >= 1 && settings.level <= 9 && settings.memory >= 1 && settings.memory <= 9);
  require(dictionary.size <= HALF_WINDOW);
  Deflater *deflater = *result = object_new(sizeof *deflater);
  Window *window = &deflater->window;
  buffer_reserve(&deflater->pool, &deflater->packed, 0);
  deflater->settings = settings;
  deflater->effort = EFFORTS[settings.level - 1];
  deflater->most_tokens = (settings.is_gnu_gzip ? MOST_TOKENS : 64 << settings.memory) - 1;
  deflater->held = NO_MATCH;
  make_fixed_codes(&deflater->fixed);
  window->hash_bits = settings.is_gnu_gzip ? 15 : settings.memory + 7;
  window->hash_shift = (window->hash_bits + 2) / 3;
  window->at = deflater->block_start = deflater->unlinked = dictionary.size;
  take_in(deflater, &dictionary);
}

static int new_deflater(Deflater **deflater, Settings settings, Span dictionary) {
  RETURN_STATUS_OF(init_deflater(deflater, settings, dictionary));
}

static int deflate(Deflater *deflater, Span content, Ending ending, Span *packed) {
  RETURN_STATUS_OF(*packed = deflate_piece(deflater, content, ending));
}

const DeflateKernels FOR_THIS_PATH(deflate_kernels) = {new_deflater, object_free, deflate};
