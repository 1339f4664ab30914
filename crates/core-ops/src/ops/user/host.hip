// What a user's kernel finds on `host`. A block runs on one thread of the CPU.

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <ucontext.h>

#pragma GCC diagnostic error "-Wincompatible-pointer-types"
#pragma GCC diagnostic error "-Wint-conversion"
#pragma GCC diagnostic error "-Wpointer-sign"
#ifndef __clang__
#pragma GCC diagnostic error "-Wdiscarded-qualifiers"
#endif

typedef struct { unsigned x, y, z; } dim3;
static __thread dim3 threadIdx, blockIdx, blockDim, gridDim;

#define __device__
#define __host__
#define __shared__ static __thread
// Otherwise C would look for another definition of the function.
#define inline __inline__ __attribute__((always_inline))
#define __forceinline__ inline

#define min(x, y) ({ __auto_type x_ = (x); __auto_type y_ = (y); y_ < x_ || x_ != x_ ? y_ : x_; })
#define max(x, y) ({ __auto_type x_ = (x); __auto_type y_ = (y); y_ > x_ || x_ != x_ ? y_ : x_; })
// As in HIP, and unlike C's, it takes floats too.
#define abs(x) _Generic((x), float: fabsf, double: fabs, long: labs, long long: llabs, default: abs)(x)
#define rsqrtf(x) (1 / sqrtf(x))
#define __expf expf
#define __logf logf
#define atomicAdd(pointer, value) ({ \
  __auto_type at_ = (pointer); \
  __typeof__(*at_) term_ = (value), old_, new_; \
  __atomic_load(at_, &old_, __ATOMIC_RELAXED); \
  do new_ = old_ + term_; \
  while (!__atomic_compare_exchange(at_, &old_, &new_, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)); \
  old_; })

// With barriers, each thread has a stack, and they take turns from one barrier to the next.
typedef struct { ucontext_t context; bool is_done; char stack[1 << 17]; } Fiber_;
static __thread struct { ucontext_t scheduler; Fiber_ *fibers; void (*call)(const void *); const void *arguments; } block_;

static void __syncthreads(void) { swapcontext(&block_.fibers[threadIdx.x].context, &block_.scheduler); }

static void run_fiber_(void) {
  block_.call(block_.arguments);
  block_.fibers[threadIdx.x].is_done = true;
}

static void run_fibers_(void) {
  Fiber_ *fibers = block_.fibers = malloc(blockDim.x * sizeof(Fiber_));
  if (!fibers) abort();
  for (Fiber_ *it = fibers; it < fibers + blockDim.x; it++) {
    getcontext(&it->context);
    it->context.uc_stack = (stack_t){.ss_sp = it->stack, .ss_size = sizeof it->stack};
    it->context.uc_link = &block_.scheduler;
    it->is_done = false;
    makecontext(&it->context, run_fiber_, 0);
  }
  for (unsigned running = blockDim.x; running;)
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
      if (!fibers[threadIdx.x].is_done) {
        swapcontext(&block_.scheduler, &fibers[threadIdx.x].context);
        running -= fibers[threadIdx.x].is_done;
      }
  free(fibers);
}

static inline void run_block_(void (*call)(const void *), const void *arguments, unsigned block,
                              unsigned blocks, unsigned threads, bool has_barriers) {
  blockIdx = (dim3){block, 0, 0};
  gridDim = (dim3){blocks, 1, 1};
  blockDim = (dim3){threads, 1, 1};
  block_.call = call;
  block_.arguments = arguments;
  if (has_barriers) run_fibers_();
  else for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) call(arguments);
}
