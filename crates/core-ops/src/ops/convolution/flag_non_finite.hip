// Sets the flag if an element of a dense weight or of its bias is not finite.

#define IS_FINITE(x) ((x) - (x) == 0)

KERNEL {
  FOR_EACH(i, a->count) {
    if (!IS_FINITE(LOAD(weight, i)) || (i < a->filters && !IS_FINITE(LOAD(bias, i)))) COMPARE_AND_SWAP(a->flag, 0u, 1u);
  }
}
