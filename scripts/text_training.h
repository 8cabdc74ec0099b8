// What text_weights.py calls besides csrc/text/api.h. cffi reads this file too.

// Trains the network on `batches` random stretches of a text.
int study(Model *model, Span text, int batches, float rate);

// What the mixer has learned, or the network if it runs alone, as a part of starting weights.
int save(Model *model, Span *part);
