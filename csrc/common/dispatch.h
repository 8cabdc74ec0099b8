// Chooses at run time among builds of the same kernels, one for each instruction set.
//
// A codec's kernels are compiled once for each path, with -DCPU_PATH=<path>, and each build exports
// one table of functions, named by FOR_THIS_PATH.
#pragma once

#include <stddef.h>
#include <string.h>

#define JOIN_PATH(name, path) name##_##path
#define WITH_PATH(name, path) JOIN_PATH(name, path)
#define FOR_THIS_PATH(name) WITH_PATH(name, CPU_PATH)

// The paths with what each needs of the CPU, best first. The flags are in meson.build.
#ifdef __x86_64__
#define CPU_HAS(feature) __builtin_cpu_supports(feature)
#define CPU_HAS_AVX2 (CPU_HAS("avx2") && CPU_HAS("bmi") && CPU_HAS("bmi2") && CPU_HAS("popcnt"))
#define CPU_HAS_AVX512 \
  (CPU_HAS_AVX2 && CPU_HAS("avx512f") && CPU_HAS("avx512bw") && CPU_HAS("avx512dq") && CPU_HAS("avx512vl"))
#define EACH_CPU_PATH(f, name) \
  f(name, avx512, CPU_HAS_AVX512) f(name, avx2, CPU_HAS_AVX2) f(name, baseline, 1)
#else
#define EACH_CPU_PATH(f, name) f(name, baseline, 1)  // NEON is part of 64-bit Arm
#endif

#define DECLARE_PATH(name, path, usable) , name##_##path
#define RETURN_IF_WANTED(name, path, usable) \
  if ((usable) && (!*wanted || !strcmp(wanted, #path))) return &name##_##path;

// Defines `name(wanted)`: the table of the path so named, or of the best one for "".
// It is NULL if this CPU cannot run that path.
#define DEFINE_DISPATCH(Table, name)                                \
  extern const Table name##_none EACH_CPU_PATH(DECLARE_PATH, name); \
  const Table *name(const char *wanted) {                           \
    EACH_CPU_PATH(RETURN_IF_WANTED, name)                           \
    return NULL;                                                    \
  }
