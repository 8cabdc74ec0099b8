// The text codec's kernels, with those that make its starting weights. text_weights.py builds this.
#define CPU_PATH training
#include "text/kernels.c"
// Its declarations use the codec's types.
#include "text_training.h"

enum { STUDY_SPAN = MOST_ROWS / LANES };

typedef struct {
  Weights weights;
  Model *model;  // whose result gets the part
} Saver;

static bool begin_saving(Weights *weights, uint32_t shape) {
  Model *model = ((Saver *)weights)->model;
  buffer_append(&model->pool, &model->result, &(PartHeader){shape, 0}, sizeof(PartHeader));
  return true;
}

static void save_floats(Weights *weights, void *floats, size_t count, float grain) {
  Model *model = ((Saver *)weights)->model;
  const float *values = floats;
  int16_t *numbers = buffer_extend(&model->pool, &model->result, count * sizeof *numbers);
  for (size_t i = 0; i < count; i++)
    numbers[i] = (int)(MAX(MIN(values[i] / grain, INT16_MAX), -INT16_MAX) + 32768.5) - 32768;
  ((PartHeader *)model->result.data)->count += count;
}

static Span save_part(Model *model) {
  Saver saver = {{.begin = begin_saving, .visit = save_floats}, model};
  buffer_resize(&model->pool, &model->result, 0);
  if (model->bytes.options.mixers) {
    ensemble_visit_weights(&model->bytes.ensemble, &saver.weights);
  } else if (model->bytes.options.units) {
    lstm_visit_weights(&model->bytes.ensemble.lstm, &saver.weights);
  }
  return span_of(&model->result);
}

static void study_text(Model *model, Span text, int batches, float rate) {
  require(model->bytes.options.units && text.size <= WINDOW);
  model->bytes.history.size = 0;
  for (size_t i = 0; i < text.size; i++) history_push(&model->bytes.history, text.data[i]);
  FOR_EACH (i, batches)
    lstm_replay(&model->bytes.ensemble.lstm, &model->bytes.history, model->bytes.trees, text.size, STUDY_SPAN,
                rate);
}

// There is one build, for this CPU.
const TextKernels *text_kernels(const char *cpu_path) { return *cpu_path ? NULL : &text_kernels_training; }

int study(Model *model, Span text, int batches, float rate) {
  RETURN_STATUS_OF(study_text(model, text, batches, rate));
}

int save(Model *model, Span *part) { RETURN_STATUS_OF(*part = save_part(model)); }
