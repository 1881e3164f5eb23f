// The code that depends on the processor: a pause for spin waits, and tests for instruction-set extensions.

#include <sched.h>

#if defined(__x86_64__)

// Defined in ../cpuid.ll. `words` receives EAX, EBX, ECX and EDX.
void tw_cpuid(uint32_t leaf, uint32_t subleaf, uint32_t words[4]);
uint32_t tw_read_xcr0(void);

static void pause_processor(void) { __builtin_ia32_pause(); }

static uint32_t cpuid_word(uint32_t leaf, uint32_t subleaf, uint32_t word) {
  uint32_t words[4];
  tw_cpuid(leaf, subleaf, words);
  return words[word];
}

static bool system_saves_registers(uint32_t state) {
  enum { ECX = 2, OSXSAVE = 1 << 27 };  // without OSXSAVE, reading XCR0 is an illegal instruction
  return (cpuid_word(1, 0, ECX) & OSXSAVE) && (tw_read_xcr0() & state) == state;
}

static uint32_t feature_word(const Feature *feature) {
  uint32_t first_leaf = feature->leaf & 0x80000000;  // of the basic or of the extended range
  if (feature->leaf > cpuid_word(first_leaf, 0, 0)) return 0;
  if (feature->register_state && !system_saves_registers(feature->register_state)) return 0;
  return cpuid_word(feature->leaf, feature->subleaf, feature->word);
}

#else  // AArch64, where a feature's leaf is Linux's AT_HWCAP or AT_HWCAP2

// An instruction barrier, because `yield` takes no time on most cores.
static void pause_processor(void) { __builtin_arm_isb(15); }

#ifdef __APPLE__
// Every Apple chip has these four extensions.
static uint32_t feature_word(const Feature *feature) {
  enum { AT_HWCAP = 16, NEON = 1 << 1, LSE = 1 << 8, FULLFP16 = 1 << 10, DOTPROD = 1 << 20 };
  return feature->leaf == AT_HWCAP ? NEON | LSE | FULLFP16 | DOTPROD : 0;
}
#else
#include <sys/auxv.h>
static uint32_t feature_word(const Feature *feature) { return getauxval(feature->leaf); }
#endif

#endif

// Returns the name of an extension that the kernel needs and this processor lacks, or NULL.
static const char *missing_feature(Kernel *kernel) {
  const Feature *feature = atomic_load_explicit(&kernel->unchecked_features, memory_order_relaxed);
  if (!feature) return NULL;
  for (; feature->name; feature++)
    if (!(feature_word(feature) >> feature->bit & 1)) return feature->name;
  atomic_store_explicit(&kernel->unchecked_features, NULL, memory_order_relaxed);
  return NULL;
}

enum { SPINS_PER_YIELD = 128 };

// Does one iteration of a spin wait, and returns whether that iteration yielded the core. Yielding now and
// then matters because the awaited thread may be on the same core.
static bool spin_once(uint32_t iteration) {
  pause_processor();
  if (iteration % SPINS_PER_YIELD != 0) return false;
  sched_yield();
  return true;
}
