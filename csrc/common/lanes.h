// Lets a model code up to 16 symbols at once with vector instructions.
//
// A run of symbols is cut into equal spans, and each span is a lane: one element of a vector. A step codes
// the next symbol of every lane. A symbol's context is therefore what came before it in its own lane, while
// what the model learns is shared by all. Each lane has a range coder of its own, so that no lane waits for
// another. The payload is their outputs in order, each but the last behind its size.
#pragma once

#include "range_coder.h"
#include "vector.h"

// A lane costs about three bytes, so short input gets fewer.
enum { SYMBOLS_PER_LANE = 2048, BLOCK_STEPS = sizeof(Lanes) };

typedef struct {
  int count;
  uint32_t steps;  // the span of each lane; the last may run past the symbols, by less than LANES
  bool decoding;
  bool in_order;  // use one lane, so that each symbol is predicted from all before it and none after
  Lanes active;
  Coder coders[LANES];
  Buffer outputs[LANES];
} LaneCoders;

static inline void lanes_cut(LaneCoders *lanes, uint32_t symbols, bool decoding) {
  lanes->count = lanes->in_order ? 1 : MIN(symbols / SYMBOLS_PER_LANE + 1, LANES);
  lanes->steps = (symbols + lanes->count - 1) / lanes->count;
  lanes->decoding = decoding;
  FOR_PARTS (p) lanes->active.i[p] = LANE_INDEX.i[p] < lanes->count;
}

// Splits off the start of a decoder's input, by the varint size ahead of it.
static inline Stream stream_take(Stream *stream) {
  size_t size = 0;
  for (int shift = 0, byte = 0x80; byte & 0x80; shift += 7) {
    require(stream->input_size && shift < 35);
    byte = *stream->input++;
    stream->input_size--;
    size |= (size_t)(byte & 0x7F) << shift;
  }
  require(size <= stream->input_size);
  Stream part = {.input = stream->input, .input_size = size};
  stream->input += size;
  stream->input_size -= size;
  return part;
}

static inline void stream_put(Stream stream, const Buffer *part) {
  size_t size = part->size;
  for (; size > 0x7F; size >>= 7) *(uint8_t *)buffer_extend(stream.pool, stream.output, 1) = size | 0x80;
  *(uint8_t *)buffer_extend(stream.pool, stream.output, 1) = size;
  buffer_append(stream.pool, stream.output, part->data, part->size);
}

// `pool` owns `lanes`.
static inline void lanes_open(LaneCoders *lanes, Pool *pool, Stream stream, uint32_t symbols) {
  lanes_cut(lanes, symbols, stream.input);
  FOR_EACH (lane, lanes->count) {
    lanes->outputs[lane].size = 0;
    Stream own = {.pool = pool, .output = &lanes->outputs[lane]};
    if (lanes->decoding) own = lane < lanes->count - 1 ? stream_take(&stream) : stream;
    lanes->coders[lane] = coder_open(own);
  }
}

static inline void lanes_close(LaneCoders *lanes, Stream stream) {
  if (lanes->decoding) return;
  FOR_EACH (lane, lanes->count) {
    Buffer *output = &lanes->outputs[lane];
    coder_close(&lanes->coders[lane]);
    if (lane < lanes->count - 1) {
      stream_put(stream, output);
    } else {
      buffer_append(stream.pool, stream.output, output->data, output->size);
    }
  }
}

// BLOCK_STEPS bytes of each lane, turned so that a vector holds four steps of all lanes.
typedef struct {
  Lanes quads[BLOCK_STEPS / 4];
} Block;

// `data` points to the first lane's bytes, in a buffer with slack.
INLINE void block_load(Block *block, const LaneCoders *lanes, const uint8_t *data) {
  Lanes rows[LANES];
  FOR_LANES (lane) memcpy(&rows[lane], data + (lane < lanes->count ? lane * lanes->steps : 0), sizeof(Lanes));
  transpose(block->quads, rows);
}

INLINE void block_store(const Block *block, const LaneCoders *lanes, uint8_t *data, uint32_t steps) {
  Lanes rows[LANES];
  transpose(rows, block->quads);
  FOR_EACH (lane, lanes->count) {
    if (LIKELY(steps == BLOCK_STEPS)) {
      memcpy(data + lane * lanes->steps, &rows[lane], BLOCK_STEPS);
    } else {
      memcpy(data + lane * lanes->steps, &rows[lane], steps);
    }
  }
}

INLINE Ints block_get(const Block *block, uint32_t step, int part) {
  return block->quads[step / 4].i[part] >> step % 4 * 8 & 255;
}

// Fills a block that started as zeros.
INLINE void block_put(Block *block, uint32_t step, int part, Ints bytes) {
  block->quads[step / 4].u[part] |= (Words)bytes << step % 4 * 8;
}
