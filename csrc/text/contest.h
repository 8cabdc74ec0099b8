// Decides by trial whether the model of bytes or that of fields codes a text, a stretch at a time.
//
// The model of bytes starts. After it has coded a stretch, the model of fields codes the same one into a
// buffer that is thrown away, and takes over if it has done well enough. It hands back when it spells most of
// a stretch. Where it is far behind, as on prose, it is tried ever more rarely. A decoder holds the same
// trials on what it has decoded, so the payload says nothing of them, and a chunk may be as short as a line.
//
//   fields  The model of fields takes over when it needs less than this percentage of the other's bits.
//           0 is never, and ALWAYS_FIELDS is from the first byte to the last.
#pragma once

#include "byte_model.h"
#include "common/span.h"
#include "fields/fields.h"

enum { ALWAYS_FIELDS = 1000, FAR_BEHIND = 140 };  // percentages
enum { STRETCH = 16 << 10, LONGEST_REST = 127 };
enum { LEAST_CONTESTED = 64 << 10 };  // a shorter text is not worth the memory of a second model
enum { LEAST_HURRIED = 512 << 10 };   // and in one shorter than this, speed is not worth any size
enum { PRICE_UNIT = 256, PHRASE_END_PRICE = 3 * PRICE_UNIT, LEAD_IN = 64 };

typedef struct {
  Pool *pool;
  ByteModel *bytes;
  Fields *fields;  // made when it is first needed
  uint32_t percentage;
  bool fields_lead;
  uint64_t size;
  uint32_t rest, next_rest;  // stretches without a trial

  // Of this stretch. Prices are in 1/PRICE_UNIT of a bit, and include half of those of the stretch before.
  uint32_t done, spelled;
  uint64_t bytes_price, fields_price;
  Coder trial;
  Buffer discarded;

  const uint8_t *unseen;  // from here on, the model of bytes has not seen the text
  uint16_t prices[STRETCH];
  uint8_t copy[1 + STRETCH + TOKEN_REACH];
} Contest;

static void contest_init(Contest *contest, Pool *pool, ByteModel *bytes, uint32_t percentage) {
  contest->pool = pool, contest->bytes = bytes, contest->percentage = percentage;
  contest->fields_lead = percentage == ALWAYS_FIELDS;
}

// A phrase that does not end a line is followed by PHRASE_END, unless it is as long as can be.
static uint32_t spell_phrase(Contest *contest, Coder *coder, const uint8_t *text, uint32_t known,
                             uint8_t *phrase) {
  size_t lead_in = MIN(text - contest->unseen, LEAD_IN);
  byte_model_skim(contest->bytes, text - lead_in, lead_in);
  uint32_t length = 0;
  uint8_t byte;
  do {
    byte = length < known ? text[length] : PHRASE_END;
    byte_model_code(contest->bytes, coder, &byte, 1);
    if (byte != PHRASE_END || !length) phrase[length++] = byte;
  } while (byte != PHRASE_END && byte != '\n' && length < LONGEST_TOKEN);
  contest->unseen = text + length;
  return length;
}

// In a trial, a phrase costs what the model of bytes has just paid for it.
static uint32_t spell_or_price(void *owner, Coder *coder, const uint8_t *text, uint32_t length,
                               uint8_t *phrase) {
  Contest *contest = owner;
  if (contest->fields_lead) {
    length = spell_phrase(contest, coder, text, length, phrase);
  } else {
    memcpy(phrase, text, length);
    FOR_EACH (i, length) contest->fields_price += contest->prices[text + i - (contest->copy + 1)];
    contest->fields_price += PHRASE_END_PRICE;
  }
  contest->spelled += length;
  return length;
}

// As `fields_code`. An encoder works on a copy, to have the margins.
static size_t code_with_fields(Contest *contest, Coder *coder, uint8_t *text, size_t size, size_t left) {
  if (!contest->fields) contest->fields = fields_new(contest->pool, (Speller){spell_or_price, contest});
  if (!coder->decoding) {
    left = MIN(left, size + TOKEN_REACH);
    text = memcpy(contest->copy + 1, text, left);
    memset(text + left, '\n', size + TOKEN_REACH - left);
  }
  contest->unseen = text;
  return fields_code(contest->fields, coder, text, size, left);
}

// The logarithm of the coder's range, which is the same in both directions.
INLINE uint32_t range_price(const Coder *coder) {
  int length = bit_length(coder->range);
  return length * PRICE_UNIT + (coder->range >> (length - 9) & 255);
}

static void code_with_trial(Contest *contest, Coder *coder, uint8_t *text, size_t size) {
  for (size_t i = 0; i < size; i++) {
    uint32_t before = range_price(coder);
    byte_model_code(contest->bytes, coder, text + i, 1);
    contest->bytes_price += contest->prices[i] = (before - range_price(coder)) % (32 * PRICE_UNIT);
  }
  if (!contest->done) contest->trial = coder_open(stream_into(contest->pool, &contest->discarded));
  code_with_fields(contest, &contest->trial, text, size, size);
}

static void end_stretch(Contest *contest) {
  bool mostly_spelled = contest->spelled > STRETCH / 2;
  if (contest->fields_lead) {
    contest->fields_lead = !mostly_spelled || contest->percentage == ALWAYS_FIELDS;
    contest->bytes_price = contest->fields_price = contest->next_rest = 0;
  } else if (contest->rest) {
    contest->rest--;
  } else {
    contest->fields_price += (contest->trial.at - contest->discarded.data) * 8 * PRICE_UNIT;
    uint64_t percentage = 100 * contest->fields_price / (contest->bytes_price + 1);
    uint32_t limit = contest->size < LEAST_HURRIED ? MIN(contest->percentage, 100) : contest->percentage;
    contest->fields_lead = !mostly_spelled && percentage < limit;
    if (!contest->fields_lead && (mostly_spelled || percentage > FAR_BEHIND)) {
      contest->rest = contest->next_rest;
      contest->next_rest = MIN(2 * contest->rest + 1, LONGEST_REST);
    }
    contest->bytes_price /= 2, contest->fields_price /= 2;
  }
  contest->done = contest->spelled = 0;
}

// An encoder only reads `text`. A decoder's has BUFFER_SLACK after it.
static void contest_code(Contest *contest, Coder *coder, uint8_t *text, size_t left) {
  contest->size += left;
  if (!contest->fields_lead && (!contest->percentage || contest->size < LEAST_CONTESTED))
    return byte_model_code(contest->bytes, coder, text, left);
  while (left) {
    size_t size = MIN(left, STRETCH - contest->done);
    if (contest->fields_lead) {
      size = code_with_fields(contest, coder, text, size, left);
    } else if (contest->rest) {
      byte_model_code(contest->bytes, coder, text, size);
    } else {
      code_with_trial(contest, coder, text, size);
    }
    text += size, left -= size, contest->done += size;
    if (contest->done >= STRETCH) end_stretch(contest);
  }
}
