// Sets the flag if an element of a dense weight or of its bias is infinite.

#define IS_INFINITE(x) ((x) == INFINITE || (x) == -INFINITE)

KERNEL {
  FOR_EACH(i, a->count) {
    if (IS_INFINITE(LOAD(weight, i)) || (i < a->filters && IS_INFINITE(LOAD(bias, i)))) COMPARE_AND_SWAP(a->flag, 0u, 1u);
  }
}
