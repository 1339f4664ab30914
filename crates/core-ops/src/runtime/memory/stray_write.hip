// For the tests of guard buffers: writes one element at any offset, inside the tensor or not.

KERNEL {
  FOR_EACH(i, 1) STORE(out, a->offset, 1);
}
