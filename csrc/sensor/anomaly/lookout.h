// Watches readings as they arrive, apart from any coder. Text goes through the codec's parser, each row is
// given to its device, and each of its measurements to a detector.
#pragma once

#include "sensor/state.h"
#include "subject.h"

enum { CELLS_AT_ONCE = 1 << 13, READER_STATE = 4 << 20 };

// One arrival, while it is looked at.
typedef struct {
  Lookout *lookout;
  Subject *subject;
  const Arrival *arrival;
  size_t index;
} Visit;

// The labels of a line's keys so far.
typedef struct {
  uint32_t words[MOST_KEYS];
  Number numbers[MOST_KEYS];
} RowKeys;

INLINE uint32_t missing_allowed(const Watched *channel) { return 5 * channel->most_missing + 4; }

// A failed probe often goes on sending, with "nan" or null in place of its number.
static Finding *watch_missing(Visit visit, Device *device, Watched *channel) {
  if (channel->missing++ != missing_allowed(channel) || channel->is_learning) return NULL;
  Finding *finding = add_finding(visit.lookout, FOUND_ANOMALY, visit.index, device);
  finding->measure = MEASURE_MISSING;
  finding->value = finding->length = channel->missing, finding->high = channel->most_missing;
  return finding;
}

// An outage only doubles what is usual, or it would hide the next.
static void end_missing(Watched *channel) {
  bool was_outage = channel->missing > missing_allowed(channel) && !channel->is_learning;
  channel->most_missing =
      was_outage ? 2 * channel->most_missing + 1 : MAX(channel->most_missing, channel->missing);
  channel->missing = 0;
}

// `resolution` is the worth of the reading's last digit. Returns the finding, if there is one.
INLINE Finding *watch_reading(Visit visit, Device *device, Watched *channel, double value, float resolution) {
  Detector *detector = &channel->detector;
  if (UNLIKELY(channel->gaps != visit.subject->gaps)) {
    channel->gaps = visit.subject->gaps;
    detector_start_over(detector);
    leveller_break(&detector->leveller);
  }
  if (UNLIKELY(channel->missing)) end_missing(channel);
  detector->resolution = resolution;
  float threshold = threshold_among(visit.arrival->syntax->threshold, device->coverage.channels);
  float score = detect_at_once(detector, value, threshold);
  if (UNLIKELY(channel->is_learning) && detector->scales[0].learned >= WARM_UP) {
    channel->is_learning = false;
    visit.subject->coverage.learning--, device->coverage.learning--;
  }
  if (LIKELY(!score)) return NULL;
  Finding *finding = add_finding(visit.lookout, FOUND_ANOMALY, visit.index, device);
  Oddity oddity = detector->oddity;
  finding->is_counter = detector->leveller.counter;
  double origin = finding->is_counter || oddity.measure == MEASURE_CHANGE ? 0 : detector->leveller.origin;
  finding->value = origin + oddity.value, finding->low = origin + oddity.low,
  finding->high = origin + oddity.high;
  finding->measure = oddity.measure, finding->length = oddity.length, finding->score = score;
  return finding;
}

static void watch_samples(Visit visit, Span samples) {
  Device *device = &visit.subject->state->whole;
  size_t channels = visit.arrival->syntax->channels, rows = samples.size / sizeof(double) / channels;
  // The bar depends on how many channels there are.
  FOR_EACH (id, channels) channel_of(visit.lookout, visit.subject, device, hash_word(0, id));
  FOR_EACH (id, channels) {
    Watched *channel = look_up(&device->channels, hash_word(0, id));
    for (size_t row = 0; channel && row < rows; row++) {
      double value = double_of(load64(samples.data + (row * channels + id) * sizeof(double)));
      Finding *finding = watch_reading(visit, device, channel, value, 0);
      if (!finding) continue;
      uint8_t digits[32];
      memcpy(finding->channel, digits, write_digits(digits, id + 1, count_digits(id + 1)) - digits);
      finding->place = row;
    }
  }
}

// What was learned before mixes the devices that the new key tells apart.
static void make_key(Visit visit, ColumnUse *use) {
  if (visit.subject->state->keys == MOST_KEYS) return;
  use->key = ++visit.subject->state->keys;
  forget_devices(visit.lookout, visit.subject, __builtin_inf());
}

OUTLINE ColumnUse *new_use(Visit visit, Span path, uint64_t hash, bool is_label) {
  struct SubjectState *state = visit.subject->state;
  if (state->uses.count == MOST_USES) return visit.subject->refused++, NULL;
  ColumnUse *use = allot_if_room(visit.lookout, visit.subject, &state->heap, sizeof *use);
  if (!use) return NULL;
  const Names *names = &visit.lookout->reader->names;
  Span name = is_json(path) ? last_name(path) : title_of(names, path);
  use->has_name = name.size && !is_digit(*name.data);
  use->role = role_of_path(names, path);
  bool is_series = visit.arrival->syntax->line_protocol && !is_json(path);
  if (is_series || (names_devices(name) && (is_label || use->role))) make_key(visit, use);
  return enter(visit.lookout, &state->heap, &state->uses, hash, use);
}

// In line protocol, a line's first cell reaches to the first field's key.
static Span device_label(Visit visit, uint32_t word) {
  const Vocabulary *vocabulary = &visit.lookout->reader->learned.vocabulary;
  Span label = label_of(vocabulary, word);
  if (visit.arrival->syntax->line_protocol && vocabulary->words[word].column == COLUMN_START)
    label.size = find_unescaped(label.data, label.data + label.size, " ") - label.data;
  return label;
}

// `digits` is room for a label that is a number.
static Span key_label(Visit visit, uint32_t id, Number number, uint8_t *digits) {
  const Word *word = &visit.lookout->reader->learned.vocabulary.words[id];
  if (word->style.kind == CELL_LABEL) return device_label(visit, id);
  return (Span){digits, write_digits(digits, number.digits, count_digits(number.digits)) - digits};
}

static Device *device_of(Visit visit, const RowKeys *keys) {
  struct SubjectState *state = visit.subject->state;
  uint8_t digits[MOST_KEYS][32];
  Span labels[MOST_KEYS];
  int count = 0;
  uint64_t hash = 0;
  FOR_EACH (i, state->keys) {
    if (!keys->words[i]) continue;
    Span label = labels[count++] = key_label(visit, keys->words[i], keys->numbers[i], digits[i]);
    hash = hash_bytes(hash, label.data, label.size);
  }
  if (!count) return &state->whole;
  Device *device = look_up(&state->devices, hash);
  if (!device) {
    if (!(device = allot_if_room(visit.lookout, visit.subject, &state->heap, sizeof *device))) return NULL;
    size_t size = 0, room = sizeof device->name - 1;
    FOR_EACH (i, count) {
      if (size && size < room) device->name[size++] = ' ';
      FOR_EACH (at, MIN(labels[i].size, room - size)) device->name[size++] = MAX(labels[i].data[at], ' ');
    }
    device->hash = hash, device->next = state->whole.next, state->whole.next = device;
    enter(visit.lookout, &state->heap, &state->devices, hash, device);
  }
  hear_device(visit.lookout, visit.index, device, visit.arrival->time);
  return device;
}

// A counter beside other numbers is taken for a clock, unless it has a name and is too small for one.
INLINE bool is_clock(const ColumnUse *use, const Watched *channel, double value, bool is_alone) {
  return channel->detector.leveller.counter && !is_alone && (!use->has_name || value >= 1e9);
}

// The cells from `start` to `end` are one record: a line, or an element of a long array in it.
static void watch_record(Visit visit, const Cells *cells, uint32_t start, uint32_t end, RowKeys *keys,
                         size_t place) {
  Model *reader = visit.lookout->reader;
  const Vocabulary *vocabulary = &reader->learned.vocabulary;
  ScratchTop top = reader->coding.scratch.top;
  struct {
    uint32_t cell;
    bool is_missing;
    uint64_t path;
    ColumnUse *use;
  } *readings = TAKE(&reader->coding.scratch, typeof(*readings), end - start);
  uint32_t count = 0, missing = 0;
  for (uint32_t i = start; i < end; i++) {
    const Word *word = &vocabulary->words[cells->words[i]];
    Span path = path_of(vocabulary, &vocabulary->columns[word->column]);
    bool is_label = word->style.kind == CELL_LABEL;
    if (word->column == COLUMN_START && !visit.arrival->syntax->has_keys) {
      visit.subject->state->starts_with_dates |= word->style.kind == CELL_DATE;
      // A word in place of the date, as in a row of totals.
      if (visit.subject->state->starts_with_dates && is_label && label_of(vocabulary, cells->words[i]).size)
        break;
    }
    if (!path.size || word->style.kind == CELL_DATE) continue;
    uint64_t hash = hash_span(path);
    ColumnUse *use = look_up(&visit.subject->state->uses, hash);
    if (!use && !(use = new_use(visit, path, hash, is_label))) continue;
    // A number after a word, as in "Pump 7", names something.
    bool is_whole = is_label || !cells->numbers[i].exponent;
    const uint8_t *text = word_text(vocabulary, word);
    bool is_named = !is_label && is_whole && word->style.prefix > 1 &&
                    is_letter(text[word->style.prefix - 2]) && text[word->style.prefix - 1] == ' ';
    if (!is_label && !is_named && !use->key && use->role == ROLE_MEASUREMENT) {
      readings[count++] = (typeof(*readings)){i, false, hash, use};
      use->has_had_readings = true;
    } else if (is_whole && use->role != ROLE_TIME) {
      uint8_t digits[32];
      // An encoded payload comes back whenever its readings do.
      if (!use->key && !vocabulary->columns[word->column].frame_wire) {
        Span label = key_label(visit, cells->words[i], cells->numbers[i], digits);
        if (shows_key(&use->evidence, hash_span(label)) && !is_switch_position(label)) make_key(visit, use);
      }
      if (use->key)
        keys->words[use->key - 1] = cells->words[i], keys->numbers[use->key - 1] = cells->numbers[i];
      else if (is_label && use->has_had_readings)
        readings[count++] = (typeof(*readings)){i, true, hash, use}, missing++;
    }
  }
  // A row with no number, such as a header, makes no device. One that sends only such rows falls silent.
  Device *device = count > missing || !visit.subject->state->keys ? device_of(visit, keys) : NULL;
  FOR_EACH (i, device ? count : 0) {
    bool is_missing = readings[i].is_missing;
    Watched *channel = is_missing ? look_up(&device->channels, readings[i].path)
                                  : channel_of(visit.lookout, visit.subject, device, readings[i].path);
    if (!channel) continue;
    Number number = is_missing ? (Number){0} : cells->numbers[readings[i].cell];
    double value = number_value(number, 0);
    Finding *finding = is_missing
                           ? watch_missing(visit, device, channel)
                           : watch_reading(visit, device, channel, value, times_ten_to(1, number.exponent));
    if (!finding) continue;
    if (is_clock(readings[i].use, channel, value, end - start == 1)) {
      visit.lookout->findings.size -= sizeof *finding;
      continue;
    }
    Span path =
        path_of(vocabulary, &vocabulary->columns[vocabulary->words[cells->words[readings[i].cell]].column]);
    spell_name(finding->channel, sizeof finding->channel, path, title_of(&reader->names, path));
    finding->place = place;
  }
  reader->coding.scratch.top = top;
}

// Lines that name their values share the parser's words. A table's ways of writing numbers are its own.
static void set_syntax(Lookout *lookout, const Syntax *syntax) {
  Model *reader = lookout->reader;
  bool is_same =
      syntax->has_keys && lookout->syntax.has_keys && syntax->line_protocol == lookout->syntax.line_protocol;
  lookout->syntax = *syntax;
  reader->learned.words.column = reader->parser.column = COLUMN_START;
  if (is_same) return;
  reader->coding.options.separator = syntax->separator;
  reader->coding.options.line_protocol = syntax->line_protocol;
  reader->parser.bare = (BareRun){0};
  heap_clear(&reader->names.heap);
  reader->names = (Names){0};
  if (syntax->titles.size)
    memcpy(FIT(&reader->names.heap, reader->names.titles, syntax->titles.size), syntax->titles.data,
           syntax->titles.size);
  start_afresh(reader);
}

static void watch_text(Visit visit, Span text) {
  Model *reader = visit.lookout->reader;
  Scratch *scratch = &reader->coding.scratch;
  set_syntax(visit.lookout, visit.arrival->syntax);
  ScratchTop top = scratch->top;
  uint32_t room = MIN(text.size, CELLS_AT_ONCE);
  Cells cells = {.words = TAKE(scratch, uint32_t, room), .numbers = TAKE(scratch, Number, room)};
  cells.row_starts = TAKE(scratch, const uint8_t *, room + 2);
  RowKeys keys = {0};
  for (const uint8_t *at = text.data, *end = at + text.size; at < end;) {
    if (reader->coding.heap.size > READER_STATE && reader->parser.column == COLUMN_START)
      start_afresh(reader);
    at = parse_cells(&reader->parser, at, end, &cells, room / 2 + 1, room);
    Vocabulary *vocabulary = &reader->learned.vocabulary;
    // A column's `slot` is set while it has a cell in the current record.
    for (uint32_t start = 0, row = 0, i = 0; i < cells.count; i++) {
      const Word *word = &vocabulary->words[cells.words[i]];
      vocabulary->columns[word->column].slot = 1;
      if (word->next != COLUMN_START && !vocabulary->columns[word->next].slot && i + 1 < cells.count)
        continue;
      watch_record(visit, &cells, start, i + 1, &keys, cells.row_starts[row] - text.data);
      while (start <= i) vocabulary->columns[vocabulary->words[cells.words[start++]].column].slot = 0;
      if (word->next == COLUMN_START) keys = (RowKeys){0}, row++;
    }
  }
  scratch->top = top;
}

static Span look_at_arrivals(Lookout *lookout, const Arrival *arrivals, size_t count, const uint8_t *data) {
  buffer_resize(&lookout->pool, &lookout->findings, 0);
  FOR_EACH (i, count) {
    const Arrival *arrival = &arrivals[i];
    Visit visit = {lookout, arrival->subject, arrival, i};
    arrival->subject->gaps += arrival->follows_gap;
    hear_device(lookout, i, &state_of(lookout, arrival->subject, arrival->time)->whole, arrival->time);
    if (arrival->size)
      (arrival->syntax->channels ? watch_samples : watch_text)(visit, (Span){data, arrival->size});
    data += arrival->size;
  }
  return span_of(&lookout->findings);
}

static Span look_for_silence(Lookout *lookout, Subject *const *subjects, size_t count, double now) {
  buffer_resize(&lookout->pool, &lookout->findings, 0);
  FOR_EACH (i, count) find_silence(lookout, i, subjects[i], now);
  return span_of(&lookout->findings);
}
