// Gathers literals and matches, and writes them as a block of RFC 1951 in whichever form is shortest.
#pragma once

#include "common/memory.h"
#include "huffman.h"

enum { SHORTEST_MATCH = 3, LONGEST_MATCH = 258, MOST_TOKENS = 1 << 15 };
enum { END_OF_BLOCK = 256, FIRST_LENGTH = 257, LITERALS_AND_LENGTHS = 286, DISTANCES = 30 };
enum { STORED, FIXED, DYNAMIC };

// The alphabet in which a dynamic block gives the lengths of its codes.
enum { REPEAT = 16, FEW_ZEROS, MANY_ZEROS, HEADER_SYMBOLS, LONGEST_HEADER_CODE = 7 };
static const uint8_t HEADER_ORDER[] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};

typedef struct {
  uint16_t value;     // a byte, or a match's length
  uint16_t distance;  // 0 for a byte
} Token;

// A symbol, and the plain bits that follow it.
typedef struct {
  uint16_t symbol, width, extra;
} Coded;

typedef struct {
  int size, matches;
  uint32_t counts[LITERALS_AND_LENGTHS], distance_counts[DISTANCES];
  uint32_t length_extra_bits, distance_extra_bits;
  Token tokens[MOST_TOKENS];
} Block;

typedef struct {
  uint8_t *next;
  uint64_t bits;
  int count;  // of bits that are not yet a whole byte
} BitWriter;

INLINE void put_bits(BitWriter *out, uint64_t bits, int count) {
  out->bits |= bits << out->count;
  out->count += count;
  memcpy(out->next, &out->bits, sizeof out->bits);
  out->next += out->count / 8;
  out->bits >>= out->count & -8;
  out->count %= 8;
}

INLINE void put_coded(BitWriter *out, const Code *code, Coded coded) {
  int length = code->words[coded.symbol].length;
  put_bits(out, code->words[coded.symbol].bits | (uint64_t)coded.extra << length, length + coded.width);
}

INLINE void end_byte(BitWriter *out) { put_bits(out, 0, -out->count & 7); }

// Lengths and distances are numbers with an exponent, of whose digits the symbol has the first `digits`.
INLINE Coded code_number(uint32_t number, int digits, int first_symbol) {
  int width = MAX(bit_length(number) - digits, 0);
  return (Coded){first_symbol + (width << (digits - 1)) + (number >> width), width,
                 number & ((1 << width) - 1)};
}

INLINE Coded code_length(int length) {
  if (length == LONGEST_MATCH) return (Coded){LITERALS_AND_LENGTHS - 1, 0, 0};
  return code_number(length - SHORTEST_MATCH, 3, FIRST_LENGTH);
}

INLINE Coded code_distance(int distance) { return code_number(distance - 1, 2, 0); }

INLINE void add_literal(Block *block, uint8_t byte) {
  block->tokens[block->size++] = (Token){byte, 0};
  block->counts[byte]++;
}

INLINE void add_match(Block *block, Token match) {
  Coded length = code_length(match.value), distance = code_distance(match.distance);
  block->tokens[block->size++] = match;
  block->matches++;
  block->counts[length.symbol]++;
  block->distance_counts[distance.symbol]++;
  block->length_extra_bits += length.width;
  block->distance_extra_bits += distance.width;
}

typedef struct {
  Code literals, distances;
} Codes;

static void make_fixed_codes(Codes *codes) {
  codes->literals.symbols = MOST_SYMBOLS;
  FOR_EACH (i, MOST_SYMBOLS) codes->literals.words[i].length = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : 8;
  codes->distances.symbols = DISTANCES;
  FOR_EACH (i, DISTANCES) codes->distances.words[i].length = 5;
  assign_bits(&codes->literals);
  assign_bits(&codes->distances);
}

static size_t bits_of_tokens(const Block *block, const Codes *codes) {
  size_t bits = block->length_extra_bits + block->distance_extra_bits;
  FOR_EACH (i, LITERALS_AND_LENGTHS) bits += block->counts[i] * codes->literals.words[i].length;
  FOR_EACH (i, DISTANCES) bits += block->distance_counts[i] * codes->distances.words[i].length;
  return bits;
}

static void put_tokens(BitWriter *writer, const Block *block, const Codes *codes) {
  BitWriter out = *writer;
  FOR_EACH (i, block->size) {
    Token token = block->tokens[i];
    if (token.distance) {
      put_coded(&out, &codes->literals, code_length(token.value));
      put_coded(&out, &codes->distances, code_distance(token.distance));
    } else {
      put_coded(&out, &codes->literals, (Coded){token.value, 0, 0});
    }
  }
  put_coded(&out, &codes->literals, (Coded){END_OF_BLOCK, 0, 0});
  *writer = out;
}

// The start of a dynamic block, which describes its codes.
typedef struct {
  int size, listed;  // `listed` is how many of HEADER_ORDER are needed
  size_t bits;
  Coded items[LITERALS_AND_LENGTHS + DISTANCES];
  Code code;
} Header;

static void describe_code(Header *header, const Code *code) {
  for (int at = 0, taken; at < code->symbols; at += taken) {
    int length = code->words[at].length, run = 1;
    while (at + run < code->symbols && code->words[at + run].length == length) run++;
    Coded item = {length, 0, 0};
    taken = 1;
    if (run >= 3 && !length) {
      taken = MIN(run, 138);
      item = taken <= 10 ? (Coded){FEW_ZEROS, 3, taken - 3} : (Coded){MANY_ZEROS, 7, taken - 11};
    } else if (run >= 3 && at && code->words[at - 1].length == length) {
      taken = MIN(run, 6);
      item = (Coded){REPEAT, 2, taken - 3};
    }
    header->items[header->size++] = item;
  }
}

static void make_header(Header *header, const Codes *codes) {
  header->size = 0;
  describe_code(header, &codes->literals);
  describe_code(header, &codes->distances);
  uint32_t counts[HEADER_SYMBOLS] = {0};
  FOR_EACH (i, header->size) counts[header->items[i].symbol]++;
  build_code(&header->code, counts, HEADER_SYMBOLS, LONGEST_HEADER_CODE);
  const Codeword *words = header->code.words;
  for (header->listed = HEADER_SYMBOLS; !words[HEADER_ORDER[header->listed - 1]].length;) header->listed--;
  header->bits = 5 + 5 + 4 + 3 * header->listed;
  FOR_EACH (i, header->size) header->bits += words[header->items[i].symbol].length + header->items[i].width;
}

static void put_header(BitWriter *out, const Header *header, const Codes *codes) {
  put_bits(out, codes->literals.symbols - FIRST_LENGTH, 5);
  put_bits(out, codes->distances.symbols - 1, 5);
  put_bits(out, header->listed - 4, 4);
  FOR_EACH (i, header->listed) put_bits(out, header->code.words[HEADER_ORDER[i]].length, 3);
  FOR_EACH (i, header->size) put_coded(out, &header->code, header->items[i]);
}

INLINE void put_kind(BitWriter *out, int kind, bool is_last) { put_bits(out, kind << 1 | is_last, 3); }

static void put_stored(BitWriter *out, const uint8_t *content, uint32_t size, bool is_last) {
  put_kind(out, STORED, is_last);
  end_byte(out);
  put_bits(out, size | ~size << 16, 32);
  memcpy(out->next, content, size);
  out->next += size;
}

// The most that a block can take. No form is chosen that is longer than the fixed one.
INLINE size_t block_bound(const Block *block) { return 4 * (size_t)block->size + 16; }

// Writes the block and empties it. `content` is the `size` bytes that it stands for, or NULL if they are
// gone.
static void put_block(BitWriter *out, Block *block, const Codes *fixed, const uint8_t *content, size_t size,
                      bool is_last) {
  Codes own;
  Header header;
  block->counts[END_OF_BLOCK] = 1;
  build_code(&own.literals, block->counts, LITERALS_AND_LENGTHS, LONGEST_CODE);
  build_code(&own.distances, block->distance_counts, DISTANCES, LONGEST_CODE);
  make_header(&header, &own);
  size_t dynamic_size = (3 + header.bits + bits_of_tokens(block, &own) + 7) / 8;
  size_t fixed_size = (3 + bits_of_tokens(block, fixed) + 7) / 8;
  if (content && size + 4 <= MIN(dynamic_size, fixed_size)) {
    put_stored(out, content, size, is_last);
  } else if (fixed_size <= dynamic_size) {
    put_kind(out, FIXED, is_last);
    put_tokens(out, block, fixed);
  } else {
    put_kind(out, DYNAMIC, is_last);
    put_header(out, &header, &own);
    put_tokens(out, block, &own);
  }
  memset(block, 0, offsetof(Block, tokens));
}
